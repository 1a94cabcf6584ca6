"""Rules that suit the CPU's kernels."""
