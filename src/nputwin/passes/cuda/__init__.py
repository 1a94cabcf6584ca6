"""Rules that suit a GPU's kernels and cuBLAS."""
