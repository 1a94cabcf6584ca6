"""Execution providers. There is one, and a session that asks for another falls back to it, as in a CPU build."""

import warnings
from collections.abc import Sequence
from typing import Any

CPU = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, dict[Any, Any]]] | None
ProviderOptions = Sequence[dict[Any, Any]] | None


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def check_providers(providers: Providers, provider_options: ProviderOptions) -> None:
    """The CPU provider's options concern memory alone, so none is read."""
    if providers is None:
        return
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        warnings.warn(f"providers should be a list, not {providers!r}; {CPU} is used", stacklevel=3)
        return
    if provider_options is not None and len(provider_options) != len(providers):
        warnings.warn(f"providers and provider_options differ in length; {CPU} is used", stacklevel=3)
    for provider in providers:
        name = provider[0] if isinstance(provider, tuple) and provider else provider
        if name != CPU:
            warnings.warn(f"the provider {name!r} is not in available provider names; {CPU} is used", stacklevel=3)
