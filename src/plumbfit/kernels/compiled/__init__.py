"""The numba kernels. Loading them takes half a second, so import this package late."""
