"""A short client: fit, wait for the job, and project rows as NPY. Usage: python client.py URL SOURCE"""

import io
import os
import sys
import time

import httpx
import numpy as np


def checked(response):
    if response.is_error:
        sys.exit(response.read() and response.json()["detail"])


key = os.environ.get("PCASTREAM_API_KEY")
headers = {"Authorization": f"Bearer {key}"} if key else {}
with httpx.Client(base_url=sys.argv[1], headers=headers, event_hooks={"response": [checked]}) as client:
    job = client.post("/fit", json={"source": sys.argv[2], "name": "example", "k": 2, "wait": False}).json()
    while job["state"] in ("queued", "running"):
        time.sleep(0.2)
        job = client.get(f"/jobs/{job['job']}").json()
    if job["state"] != "done":
        sys.exit(job["error"]["detail"] if job["error"] else "The fit was cancelled.")

    # The id pins the model, wherever its name moves later.
    model = job["result"]["model"]
    np.save(rows := io.BytesIO(), [client.get(f"/models/{model}").json()["mean"]])
    as_npy = {"Content-Type": "application/x-npy", "Accept": "application/x-npy"}
    answer = client.post("/project", params={"model": model}, content=rows.getvalue(), headers=as_npy)
    print(f"Model {model} puts the mean row at", np.load(io.BytesIO(answer.content)).round(9) + 0)
