"""The methods by which an agent records each kind of step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from snapshotstore.capture.recorder import Recorder
from snapshotstore.capture.writer import Fields
from snapshotstore.records.packing import Named
from snapshotstore.records.steps import LEVELS

_LEVEL_SPELLINGS = {"warning": "warn", "critical": "error", "fatal": "error", "exception": "error"}


class StepMethods(ABC):
    """Each returns its step's number, or 0 if nothing was recorded."""

    recorder: Recorder | None

    @abstractmethod
    def record(self, kind: str, fields: Fields, latency: float | None = None, *, open: bool = False) -> int: ...

    def model_call(
        self,
        model: str | None = None,
        messages: Any = None,
        *,
        response: Any = None,
        tools: Any = None,
        system: Any = None,
        params: Mapping[str, Any] | None = None,
        reasoning: Any = None,
        usage: Any = None,
        latency: float | None = None,
        error: Any = None,
    ) -> int:
        """`latency` is in seconds. Messages, tools and the response may be dicts or an SDK's own objects."""
        fields = {"model": model, "messages": messages, "tools": tools, "system": system, "params": params}
        fields |= {"response": response, "reasoning": reasoning, "usage": usage, "error": error}
        return self.record("model", fields, latency)

    def tool_call(
        self,
        name: str,
        arguments: Any = None,
        *,
        result: Any = None,
        error: Any = None,
        permission: Any = None,
        call_id: str | None = None,
        effects: bool | None = None,
        latency: float | None = None,
    ) -> int:
        fields = {"name": name, "arguments": arguments, "result": result, "error": error}
        return self.record("tool", fields | {"permission": permission, "call_id": call_id, "effects": effects}, latency)

    def decision(
        self,
        kind: str,
        choice: Any = None,
        *,
        options: Any = None,
        reason: str | None = None,
        confidence: float | None = None,
        context: Any = None,
        evidence: Sequence[int] | None = None,
    ) -> int:
        """`kind`, `choice`, `confidence` and `reason` outlive the snapshot, so keep private text out of them."""
        fields = {"name": kind, "choice": choice, "options": options, "reason": reason, "confidence": confidence}
        return self.record("decision", fields | {"context": context, "evidence": evidence})

    def memory_read(self, key: str, value: Any = None, *, version: Any = None) -> int:
        return self.record("memory_read", {"key": key, "value": self._under(key, value), "version": version})

    def memory_write(self, key: str, value: Any = None, *, version: Any = None) -> int:
        return self.record("memory_write", {"key": key, "value": self._under(key, value), "version": version})

    def _under(self, key: Any, value: Any) -> Any:
        """A memory key is a field name too."""
        return Named(key, value) if isinstance(key, str) and value is not None else value

    def event(self, channel: str, summary: str, *, level: str | int = "info", data: Any = None) -> int:
        if isinstance(level, int):  # as `logging` numbers them
            level = LEVELS[min(max(level // 10 - 1, 0), 3)]
        elif isinstance(level, str):
            level = _LEVEL_SPELLINGS.get(level.lower(), level.lower())
        if self.recorder and level in LEVELS[: self.recorder.min_level]:
            return 0
        return self.record("event", {"channel": channel, "summary": summary, "level": level, "data": data})

    def checkpoint(self, name: str, state: Any = None) -> int:
        return self.record("checkpoint", {"name": name, "state": state})

    def artifact(self, name: str, content: Any, *, media_type: str | None = None) -> int:
        return self.record("artifact", {"name": name, "content": content, "media_type": media_type})
