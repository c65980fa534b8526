"""Projections to Zarr, Parquet, NPY and CSV. Each output appears whole or not at all."""
