"""Zarr. The zarr library parses the metadata, and the chunks are decoded here.

That avoids zarr's single event loop, reuses buffers, and adds the checks on length and codec that zarr lacks.
"""
