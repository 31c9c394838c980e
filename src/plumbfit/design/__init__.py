"""From a formula or a matrix to blocks that kernels can work on."""
