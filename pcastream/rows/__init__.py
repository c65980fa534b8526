"""Rows of data: a source's columns, matching them to a model's, and the pipeline that prepares each batch."""
