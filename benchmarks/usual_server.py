"""The projection service that a user would write with FastAPI, pydantic and scikit-learn."""

from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.decomposition import PCA

from benchmarks.data import matrix

app, model = FastAPI(), PCA(32).fit(matrix(2000, 384).astype(float))


class Batch(BaseModel):
    rows: list[list[float]]


@app.post("/project")
def project(batch: Batch):
    return {"scores": model.transform(batch.rows).tolist()}
