"""Any input as shards of blocks of rows, with column names and a fingerprint. `opening.open_source` is the way in."""
