"""Dask's client and workers."""
