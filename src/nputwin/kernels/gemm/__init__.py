"""`gemm`: matmuls on a register-blocked micro-kernel, with the elementwise work after them fused in."""

from nputwin.kernels.gemm.tiling import NAME, supports, tile

__all__ = ["NAME", "supports", "tile"]
