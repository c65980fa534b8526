"""Fit an h5ad file on its highly variable genes, and leave the results in it for scanpy. The cells are simulated."""

import anndata
import numpy as np
from scipy import sparse

import pcastream

rng = np.random.default_rng(0)
kinds = rng.integers(3, size=3000)
x = np.log1p(rng.poisson(np.where(np.arange(1000) // 40 == kinds[:, None], 1.5, 0.04)))  # 40 marker genes for each
cells, genes = {"type": np.array(["B", "NK", "T"])[kinds]}, {"highly_variable": x.var(0) > np.quantile(x.var(0), 0.7)}
anndata.AnnData(sparse.csr_matrix(x), cells, genes).write_h5ad("cells.h5ad")

chosen = "cells.h5ad/var/highly_variable"
model = pcastream.fit("cells.h5ad", columns=chosen, scale=True, label="type", k="gavish-donoho")
pcastream.project(model, "cells.h5ad", out="cells.h5ad")

print(model, anndata.read_h5ad("cells.h5ad"), sep="\n")
model.plot_scores().figure.savefig("cells.png")
