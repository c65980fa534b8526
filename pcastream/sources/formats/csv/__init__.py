"""Text tables: `dialect` judges the layout, `segments` cuts the text for the threads, and `shard` reads it."""
