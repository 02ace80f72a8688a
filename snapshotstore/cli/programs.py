"""Starts a Python program under `launch`, which records, reruns or forks it from the inside."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from snapshotstore.errors import InvalidInput, SnapshotStoreError

ORDER_VARIABLE = "SNAPSTORE_LAUNCH"
# The working folder leaves the path until the program starts, so that its files cannot shadow what is imported first.
_BOOT = """import sys
sys.flags.safe_path or sys.path.pop(0) if sys.version_info >= (3, 11) else sys.exit("Error: Python 3.11+ is needed")
try: import snapshotstore.cli.launch
except ImportError as e: sys.exit(f"Error: {sys.executable} cannot import snapshotstore ({e}); install it there")
del sys; globals().pop("snapshotstore").cli.launch.main()"""
_HOW = "give a Python program, as in `-- python agent.py` or `-- python -m app`"

tool_option = click.option(
    "--tool", "tools", multiple=True, metavar="MODULE:FUNCTION", help="Wrap this function as a tool. May be repeated."
)


def _parts(command: tuple[str, ...]) -> tuple[list[str], str, str, list[str]]:
    """The interpreter with its flags; "script", "module" or "code"; that itself; and its arguments."""
    first, *rest = command
    if first.endswith(".py"):
        return _parts((sys.executable, *command))
    if (found := shutil.which(first)) is None:
        raise InvalidInput(f"there is no command {first!r}; {_HOW}")
    if not re.fullmatch(r"(python|pypy)[\d.t]*", os.path.basename(first)):
        with open(found, "rb") as file:
            shebang = file.readline(1000).decode(errors="replace")
        if not (shebang.startswith("#!") and "python" in shebang):
            raise InvalidInput(f"{first} is not Python; {_HOW}, and put a launcher such as `uv run` before `snapstore`")
        return shebang[2:].split(), "script", found, rest
    interpreter = [found]
    while rest:
        word = rest.pop(0)
        if not word.startswith("-"):
            if not os.path.exists(word):
                raise InvalidInput(f"there is no file {word}; check the path")
            return interpreter, "script", word, rest
        if match := re.fullmatch(r"-([bBdEiIOPqsSuvx]*)([mc])(.*)", word, re.DOTALL):
            if not (match[3] or rest):
                break
            interpreter += [f"-{match[1]}"] if match[1] else []
            return interpreter, "module" if match[2] == "m" else "code", match[3] or rest.pop(0), rest
        interpreter += [word, rest.pop(0)] if word in ("-X", "-W") and rest else [word]
    raise InvalidInput(f"nothing to run; {_HOW}")


def invocation(command: tuple[str, ...], order: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment that run `command` under `order`."""
    interpreter, kind, target, arguments = _parts(command)
    environment, meta = dict(os.environ), click.get_current_context().meta
    for name in ("home", "config"):  # the program's own `Store()` is then the same store
        if meta.get(name):
            environment[f"SNAPSTORE_{name.upper()}"] = str(Path(meta[name]).expanduser().absolute())
    environment[ORDER_VARIABLE] = json.dumps(order | {"kind": kind, "target": target})
    return [*interpreter, "-c", _BOOT, *arguments], environment


def ask(command: tuple[str, ...], action: str, run: str, options: dict[str, Any], *, quiet: bool) -> Any:
    """Reruns or forks a program, and returns its report. With `quiet` its output goes to standard error."""
    with tempfile.TemporaryDirectory() as folder:
        letter = Path(folder, "letter.json")
        letter.write_text(json.dumps(options))
        line, environment = invocation(command, {"action": action, "run": run, "letter": str(letter)})
        code = subprocess.run(line, env=environment, stdout=2 if quiet else None).returncode
        reply = json.loads(letter.read_text())
    if "refused" in reply:
        raise SnapshotStoreError(reply["refused"])
    if "report" not in reply:
        raise SnapshotStoreError(f"the program ended with code {code} before the {action} had a result")
    return reply["report"]
