"""Dask frames and arrays. Only imported once the user has passed one."""
