import os
import tempfile

import pytest

# Tests compile into a cache of their own, which parallel workers inherit and share.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="nputwin-tests-")
    os.environ["NPUTWIN_CACHE_DIR"] = _cache.name


@pytest.fixture(params=["compiled", "reference"])
def engine(request):
    return request.param
