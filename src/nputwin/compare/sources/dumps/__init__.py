"""Tensors that another run left on disk, under the model's own names."""
