"""From a core graph to a plan: fused groups, their kernels, and a place for every buffer."""
