"""Store scikit-learn's handwritten digits as Zarr, fit them, and project some rows."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import zarr
from sklearn.datasets import load_digits

digits = load_digits()
Path("data").mkdir(exist_ok=True)
if not Path("data/digits.zarr").exists():
    zarr.create_array("data/digits.zarr", data=digits.data.astype("u1"), chunks=(256, 64))
    zarr.create_array("data/digit-labels.zarr", data=digits.target)
np.savetxt("data/three-digits.csv", digits.data[:3], "%d", ",")
Path("data/one-digit.json").write_text(f'{{"rows": {digits.data[:1].tolist()}}}')

for arguments in (
    "fit data/digits.zarr --name digits -k 10 --label data/digit-labels.zarr",
    "project data/three-digits.csv --model digits -k 3 --no-header",
):
    print(f"\n$ pcastream {arguments}", flush=True)
    subprocess.run([sys.executable, "-m", "pcastream", *arguments.split()], check=True)
