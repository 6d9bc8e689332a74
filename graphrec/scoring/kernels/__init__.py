"""The numba kernels and their runtime support. Only `float32` and `threads` can be imported without loading numba."""
