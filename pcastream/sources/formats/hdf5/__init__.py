"""HDF5, and so NetCDF-4 and h5ad, through h5py.

HDF5 is handed an open file and never a path, so it can open nothing else. Whatever a file points to is found here,
under the path policy: `node` follows links, and `elsewhere` reads virtual datasets and external storage.
"""
