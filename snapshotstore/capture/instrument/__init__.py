"""Records the calls that SDKs, frameworks and the MCP client make, with no change to the agent."""

from typing import TYPE_CHECKING

from snapshotstore.capture.import_hooks import when_imported
from snapshotstore.capture.instrument import (
    agents_state,
    aiohttp_client,
    frameworks,
    httpx_client,
    langgraph_state,
    mcp_client,
    retries,
)
from snapshotstore.capture.instrument.hooks import settings

if TYPE_CHECKING:
    from snapshotstore.store import Store


def instrument(store: "Store | None" = None) -> None:
    """From now on, model calls and framework tools inside a run become its steps. Existing clients are covered too.

    With `store`, MCP connections that open or close outside any run are kept there as events.
    """
    install()
    settings.enabled = True
    if store is not None:
        settings.emit = store.event


def uninstrument() -> None:
    """Stops what `instrument` began. The hooks stay in place, and let every call through."""
    settings.enabled, settings.emit = False, None


def install() -> None:
    """Hooks each library when it is imported, so that none is imported for our sake."""
    with settings.lock:
        if not settings.installed:
            settings.installed = True
            for part in (httpx_client, aiohttp_client, retries, frameworks, langgraph_state, agents_state, mcp_client):
                for hook in part.HOOKS:
                    when_imported(hook.module, hook.apply)
