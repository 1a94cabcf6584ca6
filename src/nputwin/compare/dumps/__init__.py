"""Tensors that another run left on disk, under the model's own names."""

from nputwin.compare.dumps.dump import Dump, open_dump

__all__ = ["Dump", "open_dump"]
