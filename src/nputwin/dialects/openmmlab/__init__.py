"""The operators of OpenMMLab's exports: mmcv's own, and those that mmdeploy writes for its back ends."""

from nputwin.dialects.operator import Dialect, import_definitions

# mmdeploy took several operators over from mmcv with their names, so files have them in either domain.
dialect = Dialect("openmmlab", ("mmdeploy", "mmcv"))

import_definitions(__name__, __path__)
