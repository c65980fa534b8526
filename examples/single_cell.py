"""Fit a sparse AnnData store on its highly variable genes, and put the scores back in it.

The cells are simulated, with three types. It needs: pip install anndata
"""

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import sparse

import pcastream

rng = np.random.default_rng(0)
kinds, rates = rng.integers(3, size=3000), np.full((3, 1000), 0.04)
for kind in range(3):
    rates[kind, 40 * kind : 40 * kind + 40] = 1.5  # its marker genes
x = np.log1p(rng.poisson(rates[kinds]))
cells = pd.DataFrame({"type": pd.Categorical.from_codes(kinds, ["B", "NK", "T"])}, [f"cell{i}" for i in range(3000)])
genes = pd.DataFrame({"highly_variable": x.var(0) > np.quantile(x.var(0), 0.7)}, [f"gene{i}" for i in range(1000)])
anndata.AnnData(sparse.csr_matrix(x), cells, genes).write_zarr("cells.zarr")

chosen = "cells.zarr/var/highly_variable"
model = pcastream.fit("cells.zarr/X", columns=chosen, scale=True, label="type", k="gavish-donoho")
pcastream.project(model, "cells.zarr/X", out="cells.zarr/obsm/X_pca", overwrite=True)

print(model)
print("X_pca has shape", anndata.read_zarr("cells.zarr").obsm["X_pca"].shape)
model.plot_scores()
plt.savefig("cells.png")
