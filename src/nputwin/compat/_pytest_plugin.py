"""The option `pytest --stand-in NAME`. Without it, this plug-in does nothing."""

import pytest

from nputwin.compat import install
from nputwin.errors import Error


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("nputwin").addoption(
        "--stand-in",
        action="append",
        default=[],
        metavar="NAME",
        help="make `import NAME` give nputwin's stand-in, such as torch_npu; may be repeated",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    for name in early_config.known_args_namespace.stand_in:
        try:
            install(name)
        except (Error, ImportError) as error:
            raise pytest.UsageError(f"--stand-in {name}: {error}") from None
