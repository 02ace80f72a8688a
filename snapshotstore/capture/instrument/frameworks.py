"""Wraps the tools that frameworks run, at the place where each hands a tool its arguments."""

import functools
from collections.abc import Callable
from typing import Any

from snapshotstore.capture.calls import Watcher, watched
from snapshotstore.capture.instrument.hooks import Patch, hooked_run
from snapshotstore.capture.watchers import UNWATCHED, watch_step
from snapshotstore.capture.writer import Fields
from snapshotstore.providers.shapes import parsed


def _as_tool(function: Callable[..., Any], via: str, describe: Callable[..., Fields]) -> Any:
    """`describe` is given the call's own arguments."""

    def watch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watcher:
        if (run := hooked_run()) is None:
            return UNWATCHED
        try:
            fields = describe(*args, **kwargs)
        except Exception as error:
            if run.director:
                raise  # or the real tool would run
            run.lost(f"a tool call of {via}", error)
            return UNWATCHED
        return watch_step(run, "tool", fields | {"extra": {"via": via}})

    wrapper = watched(function, watch)
    wrapper.snapshotstore = True
    return wrapper


def _openai_agents(module: Any) -> None:
    """Beneath the handler that turns a tool's exception into text, so that the step has the exception."""
    invoker = module._FailureHandlingFunctionToolInvoker
    original = invoker.__call__

    def describe(context: Any, arguments: str) -> Fields:
        return {"name": context.tool_name, "arguments": parsed(arguments or "{}"), "call_id": context.tool_call_id}

    @functools.wraps(original)
    async def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self._invoke_tool_impl, "snapshotstore"):
            self._invoke_tool_impl = _as_tool(self._invoke_tool_impl, "openai-agents", describe)
        return await original(self, *args, **kwargs)

    invoker.__call__ = call


def _pydantic_ai(module: Any) -> None:
    def describe(toolset: Any, name: str, tool_args: Any, ctx: Any, tool: Any) -> Fields:
        return {"name": name, "arguments": tool_args, "call_id": ctx.tool_call_id}

    module.FunctionToolset.call_tool = _as_tool(module.FunctionToolset.call_tool, "pydantic-ai", describe)


def _langchain(module: Any) -> None:
    """Each class of tool has its own `_run`, which is wrapped when a tool of that class is first used."""

    def describe(tool: Any, /, *args: Any, **kwargs: Any) -> Fields:
        own = {name: value for name, value in tool._filter_injected_args(kwargs).items() if name != "config"}
        return {"name": tool.name, "arguments": {f"arg{index}": value for index, value in enumerate(args)} | own}

    def hook(entry: str, body: str) -> None:
        original = getattr(module.BaseTool, entry)

        def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watcher:
            owner = next(cls for cls in type(args[0]).__mro__ if body in vars(cls))
            if owner is not module.BaseTool and not hasattr(vars(owner)[body], "snapshotstore"):
                setattr(owner, body, _as_tool(vars(owner)[body], "langchain", describe))
            return UNWATCHED

        setattr(module.BaseTool, entry, watched(original, prepare))

    hook("run", "_run")
    hook("arun", "_run")
    hook("arun", "_arun")


def _google_genai(module: Any) -> None:
    """Python functions given as `tools`, which the SDK calls by itself."""

    def describe(args: Any, function_to_invoke: Any) -> Fields:
        return {"name": function_to_invoke.__name__, "arguments": args}

    for name in ("invoke_function_from_dict_args", "invoke_function_from_dict_args_async"):
        setattr(module, name, _as_tool(getattr(module, name), "google-genai", describe))


PATCHES: dict[str, Patch] = {
    "agents.tool": _openai_agents,
    "pydantic_ai.toolsets.function": _pydantic_ai,
    "langchain_core.tools.base": _langchain,
    "google.genai._extra_utils": _google_genai,
}
