"""Parquet: `footer` sums up a file's metadata, and `shard` reads its row groups."""
