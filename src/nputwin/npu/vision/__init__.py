"""The operators of detection and recurrent models, and moves."""

from nputwin.npu.vision import anchors, detection, moves, recurrent
from nputwin.npu.vision.anchors import *  # noqa: F403
from nputwin.npu.vision.detection import *  # noqa: F403
from nputwin.npu.vision.moves import *  # noqa: F403
from nputwin.npu.vision.recurrent import *  # noqa: F403

__all__ = [*anchors.__all__, *detection.__all__, *moves.__all__, *recurrent.__all__]
