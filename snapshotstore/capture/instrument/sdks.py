"""What the SDKs need besides the HTTP hook: to use it at all, and not to sleep in a rerun."""

import functools
from typing import Any

from snapshotstore.capture.instrument.hooks import Patch, settings
from snapshotstore.capture.run import current_run, rehearsing


def _no_wait(owner: type, name: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def seconds(*args: Any, **kwargs: Any) -> Any:
        return 0.0 if rehearsing() else original(*args, **kwargs)

    setattr(owner, name, seconds)


def _stainless(module: Any) -> None:
    _no_wait(module.BaseClient, "_calculate_retry_timeout")


def _google(module: Any) -> None:
    """Whenever aiohttp is installed, async calls would go through it and not through httpx."""
    original = module.BaseApiClient._use_aiohttp

    def use_aiohttp(client: Any) -> bool:
        return not (settings.enabled or current_run().director) and bool(original(client))

    module.BaseApiClient._use_aiohttp = use_aiohttp
    _no_wait(module.tenacity.wait_exponential_jitter, "__call__")


PATCHES: dict[str, Patch] = {
    "openai._base_client": _stainless,
    "anthropic._base_client": _stainless,
    "google.genai._api_client": _google,
}
