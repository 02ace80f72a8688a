"""What an agent did, in one shape: recorded tool steps, and calls that only a model's response shows."""

import re
from typing import Any

from msgspec import Struct

from snapshotstore.analysis.effects import Effect
from snapshotstore.analysis.shell import Script
from snapshotstore.records.jsonio import dumps

_EXIT_CODE = re.compile(
    r"""^[\s<{"']*(?:(?:process|command) )?(?:return ?code|exit[ _]?(?:code|status)|exited with (?:exit )?code)"""
    r"""["'>:= ]+(-?\d+)""",
    re.I | re.M,
)
_ERROR_START = re.compile(
    r"\s*(?:<\w*error>|(?:error|fatal|failed|failure|exception|denied|forbidden|unauthori[sz]ed|not found|timed out)"
    r"(?:[:.!]|\s*$| (?:to|while|in|executing|calling|occurred|\d+)\b)|Traceback \(most|\w+(?:Error|Exception): )",
    re.I,
)
_WRAPPING = re.compile(r"<returncode>-?\d+</returncode>|</?(?:output|observation|stdout)>")
_FAILED_STATUSES = ("error", "failed", "failure", "denied", "declined", "rejected", "timeout")
_PATCHED = re.compile(r"\*\*\* (?:Add|Update) File: ([^\n\\]+)")
_PATH_KEY = re.compile(r"(?:^|_)(?:path|file|filename)$|Path$")


class Action(Struct, kw_only=True, eq=False):
    step: int
    """The tool step, or the model step whose response is the only record of the call."""
    asked_at: int | None
    """The model step that asked for it. None if no recorded response did."""
    name: str
    arguments: Any
    """Parsed, if they came as JSON text."""
    effect: Effect
    known: int = 0
    """How many of the story's sources came before its arguments were chosen."""
    recorded: bool = False
    """Whether a tool step holds it."""
    answered: bool = False
    result: Any = None
    text: str = ""
    """The result or the error, as text."""
    failure: str | None = None
    """Why it counts as failed: the recorded error, or what its result says."""
    command: str | None = None
    script: Script | None = None
    requires: list[str] = []
    files: list[dict[str, Any]] | None = None

    @property
    def changed(self) -> bool:
        # In "write the file, then test it", a failure is the test's.
        wrote_first = self.script and self.script.bodies and self.script.writes and len(self.script.commands) > 1
        return self.effect.changes and (self.failure is None or bool(self.files or wrote_first))

    @property
    def output(self) -> str:
        """The result without the tags that a harness puts around it."""
        return _WRAPPING.sub("", self.text).strip()

    @property
    def empty(self) -> bool:
        if not self.answered or len(self.text) > 200:
            return False
        if isinstance(self.result, dict) and [] in self.result.values():
            return all(not value or value in (True, "ok", "success") for value in self.result.values())
        return self.output.lower().rstrip(".") in ("", "[]", "{}", "null", "none", "no results", "no results found")

    @property
    def signature(self) -> bytes:
        """Equal for equal calls."""
        arguments = sorted(self.arguments.items()) if isinstance(self.arguments, dict) else self.arguments
        return dumps([self.name, self.command or arguments])

    @property
    def paths(self) -> list[str]:
        """The files that it writes."""
        if self.files is not None:
            return [str(file.get("path")) for file in self.files]
        if self.effect.changes and (patched := _PATCHED.findall(str(self.command or self.arguments))):
            return patched
        if self.script:
            return [path.removeprefix("./") for path in self.script.writes]
        if self.effect.changes and isinstance(self.arguments, dict):
            return [path for key, path in self.arguments.items() if isinstance(path, str) and _PATH_KEY.search(key)]
        return []

    def makes(self, path: str) -> bool:
        """Whether it may be giving a new file that name."""
        in_place = self.script and any(words[0] in ("sed", "perl") for words in self.script.commands)
        if isinstance(self.arguments, dict):
            in_place = in_place or any(key.startswith(("old", "search")) for key in self.arguments)
        return self.changed and not in_place and path.removeprefix("./") in self.paths

    def spelled(self, width: int = 80) -> str:
        """The call on one line."""
        if self.command is not None:
            return clip(self.command, width)
        if isinstance(self.arguments, dict):
            return clip(f"{self.name}({', '.join(f'{k}={clip(v, width)}' for k, v in self.arguments.items())})", width)
        return clip(f"{self.name}({'' if self.arguments is None else clip(self.arguments, width)})", width)


def clip(value: Any, width: int) -> str:
    text = value if isinstance(value, str) else dumps(value).decode(errors="replace")
    text = " ".join(text[: 20 * width].split())
    return text if len(text) <= width else text[: width - 1] + "…"


def failure_in(result: Any, text: str, script: Script | None) -> str | None:
    """What shows that a call failed, where the tool returned its failure and raised nothing."""
    if code := _EXIT_CODE.search(text[:200]):
        searched = script and script.commands and script.commands[-1][0] in ("grep", "rg", "egrep", "diff", "which")
        if code[1] == "0" or (searched and code[1] == "1"):
            return None
        lines = _WRAPPING.sub("", text[-2000:]).strip().splitlines()
        telling = [line for line in lines if re.search(r"error|fail|no such|not found", line, re.I)] or lines
        return f"exit code {code[1]}" + (f": {clip(telling[-1].strip('= '), 100)}" if telling else "")
    if isinstance(result, dict):
        if (
            any(result.get(key) for key in ("error", "errors", "is_error", "isError", "exit_code", "returncode"))
            or any(result.get(key) is False for key in ("ok", "success"))
            or result.get("status") in _FAILED_STATUSES
            or any(type(result.get(key)) is int and 400 <= result[key] < 600 for key in ("status", "status_code"))
        ):
            return clip(result.get("error") or result, 120)
        return None
    return clip(text, 120) if _ERROR_START.match(text[:200]) else None
