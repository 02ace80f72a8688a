"""The tools' schemas, and the checking of arguments, both read from the tools' own signatures."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec

from snapshotstore.agent_tools.tools import AgentTools
from snapshotstore.errors import InvalidInput

TOOL_NAMES = (
    *("list_agent_runs", "get_agent_run_events", "inspect_run_trace", "session_observability"),
    *("run_cue_ledger", "explain_step", "diff_runs", "search_runs"),
)


@cache
def _arguments_type(name: str) -> type[msgspec.Struct]:
    _, *parameters = inspect.signature(getattr(AgentTools, name)).parameters.values()
    fields: list[Any] = [(p.name, p.annotation, *([] if p.default is p.empty else [p.default])) for p in parameters]
    return msgspec.defstruct(name, fields, forbid_unknown_fields=True)


def read_arguments(name: str, arguments: str | Mapping[str, Any] | None) -> dict[str, Any]:
    """Models write a number as text, and null for what they leave out; both are taken."""
    if name not in TOOL_NAMES:
        raise InvalidInput(f"there is no tool {name!r}; use one of {', '.join(TOOL_NAMES)}")
    shape = _arguments_type(name)
    try:
        given = msgspec.json.decode(arguments) if isinstance(arguments, str) and arguments else arguments or {}
        given = {key: value for key, value in msgspec.convert(given, dict[str, Any]).items() if value is not None}
        if type(given.get("cursor")) is int:
            given["cursor"] = str(given["cursor"])
        return msgspec.structs.asdict(msgspec.convert(given, shape, strict=False))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"{error}; {name} takes a JSON object with {', '.join(shape.__struct_fields__)}") from None


def description(name: str) -> str:
    return " ".join(getattr(AgentTools, name).__doc__.split())


def input_schema(name: str) -> dict[str, Any]:
    """An optional argument is one that may be left out, which more models follow than a union with null."""
    schema: dict[str, Any] = msgspec.json.schema(_arguments_type(name))["$defs"][name]
    del schema["title"]
    for field in schema["properties"].values():
        if choices := field.pop("anyOf", None):
            field.update(next(choice for choice in choices if choice.get("type") != "null"))
            del field["default"]
        if "enum" in field:
            field["type"] = "string"
    return schema


def openai_tools(*, responses: bool = False) -> list[dict[str, Any]]:
    """For Chat Completions, or with `responses` for the Responses API."""
    functions = [
        {"name": name, "description": description(name), "parameters": input_schema(name), "strict": False}
        for name in TOOL_NAMES
    ]
    return [{"type": "function", **(function if responses else {"function": function})} for function in functions]


def anthropic_tools() -> list[dict[str, Any]]:
    return [{"name": name, "description": description(name), "input_schema": input_schema(name)} for name in TOOL_NAMES]
