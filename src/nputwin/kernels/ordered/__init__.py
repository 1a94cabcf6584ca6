"""Families whose steps depend on their order: running sums, sorts and scatters. Their loops are mostly scalar."""
