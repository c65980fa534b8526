"""Any input as blocks of rows, with column names and a fingerprint. `opening.open_source` is the way in."""
