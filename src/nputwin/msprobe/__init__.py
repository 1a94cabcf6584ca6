"""Judging msprobe's dump of a PyTorch program call by call, with no model."""
