"""Shrink embeddings, and see how many true nearest neighbours survive at each k.

Give the path of your own NPY file of vectors, or none to use scikit-learn's digits as stand-ins.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import pcastream

vectors = np.load(sys.argv[1], mmap_mode="r") if len(sys.argv) > 1 else load_digits().data
queries, corpus = np.array(vectors[:200], float), np.array(vectors[200:50_000], float)


def nearest(queries, corpus, inner_product):
    closeness = queries @ corpus.T - (0 if inner_product else (corpus**2).sum(1) / 2)
    return np.argsort(-closeness, axis=1)[:, :10]


def recall(model, k, inner_product):
    found = nearest(model.project(queries, k), model.project(corpus, k), inner_product)
    truth = nearest(queries, corpus, inner_product)
    return np.mean([np.isin(mine, true).mean() for mine, true in zip(found, truth, strict=True)])


centred = pcastream.fit(sys.argv[1] if len(sys.argv) > 1 else vectors)
# Centring keeps distances and changes inner products, so a search by inner product wants center=False.
uncentred = centred.refit(center=False)

print("Recall of the 10 nearest neighbours\n   k  distance  inner product  inner product, centred")
for k in (centred.p // 16, centred.p // 8, centred.p // 4, centred.p // 2, centred.p):
    found = recall(centred, k, False), recall(uncentred, k, True), recall(centred, k, True)
    print("{:4d}  {:8.2f}  {:13.2f}  {:22.2f}".format(k, *found))
