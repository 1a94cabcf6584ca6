"""The Python module of Arm's TOSA reference model."""

from nputwin.tosa import GraphStatus, run

__all__ = ["GraphStatus", "run"]
