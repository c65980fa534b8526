"""The kinds of shard that formats are built from: dense arrays, sparse matrices and tables."""
