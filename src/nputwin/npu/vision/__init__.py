"""The operators of detection and recurrent models, and data_movement."""

from nputwin.npu.vision import anchors, data_movement, detection, recurrent
from nputwin.npu.vision.anchors import *  # noqa: F403
from nputwin.npu.vision.data_movement import *  # noqa: F403
from nputwin.npu.vision.detection import *  # noqa: F403
from nputwin.npu.vision.recurrent import *  # noqa: F403

__all__ = [*anchors.__all__, *detection.__all__, *data_movement.__all__, *recurrent.__all__]
