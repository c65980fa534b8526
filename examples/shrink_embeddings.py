"""Shrink embeddings for a vector database, and see how many true nearest neighbours survive at each k.

Give the path of your own NPY file of vectors, or none to use scikit-learn's digits as stand-ins.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import pcastream

vectors = np.load(sys.argv[1], mmap_mode="r") if len(sys.argv) > 1 else load_digits().data
# Centring changes inner products, so a search by cosine wants center=False.
model, some = pcastream.fit(vectors, center=False), vectors[:50_000]


def nearest(k):
    unit = model.project(some, k, normalize=True)
    return np.argsort(-unit[:200] @ unit[200:].T)[:, :10]


print("   k  recall of the 10 nearest by cosine")
for k in (model.p // 16, model.p // 8, model.p // 4, model.p // 2):
    print(f"{k:4d}  {np.mean(list(map(np.isin, nearest(k), nearest(model.p)))):.2f}")  # all p keep every cosine
pcastream.project(model, vectors, "small.parquet", True, k=k, vector="embedding", normalize=True, dtype="float16")
