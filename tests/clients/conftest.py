import pytest

from tests.clients.environments import Environment


@pytest.fixture(scope="module")
def client(request):
    """The environment of the requesting file, with its `REQUIREMENTS` installed."""
    return Environment(request.path.stem.removeprefix("test_"), request.module.REQUIREMENTS)
