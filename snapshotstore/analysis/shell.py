"""What a shell command does, as far as its text shows. Nothing is run."""

import re
from itertools import pairwise
from typing import Any

from msgspec import Struct

UNNAMED_FILE = "a file"
"""Stands for one whose name a program works out as it runs."""
_HEREDOC = re.compile(r"(?<!<)<<-?[ \t]*(['\"]?)(\w+)\1([^\n]*)\n(.*?)(?:^[ \t]*\2[ \t\r]*$|\Z)", re.S | re.M)
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)|(?P<redirect>[\d&]?>>?&?)|(?P<end>[;&|\n()]+)"""
    r"""|(?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|[^\s;&|()<>'"\\])++)""",
    re.S,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*+)\"""", re.S)
_CODE_WRITES = re.compile(
    r"""open\(\s*([^,()\n]{1,200}),\s*(?:mode=)?['"][wax]b?\+?['"]"""
    r"""|(?:Path\(([^()\n]{1,200})\)|\b(\w{1,80}))\.write_(?:text|bytes)\(|writeFile(?:Sync)?\(([^,()\n]{1,200}),"""
)
_ASSIGNED = re.compile(r"""^[ \t]*(\w+) ?= ?(?:(?:\w+\.)?Path\()?['"]([\w./-]+)['"]""", re.M)
_SQL_CHANGE = re.compile(r"\b(?:insert into|update \S+ set|delete from|(?:drop|alter|create|truncate) table)\b", re.I)
_HTTP_CHANGE = re.compile(r"(?:-X ?|--request )(?:POST|PUT|PATCH|DELETE)\b| (?:-d|--data\S*|-F|-T) ")
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|(?:ba|z)?sh")
_PREFIX = re.compile(r"\w+=.*|sudo|env|time|timeout|xargs|nohup|do|then|else|if|!|\{|\d+s?", re.S)
_COMMAND_KEYS = ("command", "cmd", "commands", "keystrokes", "script")
_SHELL_NAME = re.compile(r"bash|shell|terminal|exec|command|cmd|^sh$|^run$", re.I)
_WRITERS = {"tee", "touch", "mkdir", "truncate"}
_COPIERS = {"cp", "mv", "ln", "rsync", "scp"}
_CHANGERS = {"chmod", "chown", "patch", "apply_patch", "dd", "kill", "pkill", "unzip", "sendmail"}
_MANAGERS = re.compile(
    r"git|gh|pip3?|uv|npm|pnpm|yarn|apt(?:-get)?|brew|conda|cargo|docker|kubectl|helm|terraform|systemctl|service|aws"
)
_CHANGING_SUBCOMMAND = re.compile(
    r"(?:un)?install|add|remove|rm|mv|commit|push|pull|merge|rebase|reset|revert|restore|checkout|stash|clean|clone"
    r"|cherry-pick|apply|create|delete|destroy|upgrade|update|publish|deploy|start|stop|restart|scale"
)


class Script(Struct):
    commands: list[list[str]] = []
    """The words of each simple command, without redirections and here-documents."""
    writes: list[str] = []
    removes: list[str] = []
    restores: list[str] = []
    """Files put back as version control has them. "." stands for all."""
    runs: list[str] = []
    """Files given to an interpreter."""
    bodies: list[str] = []
    """Here-documents and inline programs."""
    change: str | None = None
    """The first sign that it changes something."""


def shell_command(name: str, arguments: Any) -> str | None:
    """The command, if this call looks like one to a shell."""
    given = arguments
    if isinstance(arguments, dict):
        given = next((arguments[key] for key in _COMMAND_KEYS if key in arguments), None)
    if isinstance(given, list) and given and all(isinstance(word, str) for word in given):
        given = given[2] if len(given) == 3 and given[1] in ("-c", "-lc") else " ".join(given)
    if not isinstance(given, str):
        return None
    # Editors take a one-word `command` too, such as "view".
    return given if _SHELL_NAME.search(name) or (given is not arguments and " " in given) else None


def read_script(command: str) -> Script:
    script = Script()

    def set_aside(match: re.Match[str]) -> str:
        script.bodies.append(match[4])
        return match[3]

    words: list[str] = []
    redirect = ""
    for token in _TOKEN.finditer(_HEREDOC.sub(set_aside, command).replace("\\\n", " ") + "\n"):
        if token.lastgroup == "word":
            word = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or "", token[0])
            if not redirect:
                words += [word] if words or not _PREFIX.fullmatch(word) else []
            elif not redirect.endswith("&") and not word.startswith("/dev/"):
                script.writes.append(word)
            redirect = ""
        elif token.lastgroup == "redirect":
            redirect = token[0]
        elif token.lastgroup == "end" and words:
            _add_command(script, words)
            words = []
    for verb, paths in (("writes", script.writes), ("restores", script.restores), ("removes", script.removes)):
        if paths:
            script.change = f"{verb} {paths[0]}"
            break
    return script


def files_written_by(code: str) -> list[str]:
    """The files that a program's text opens for writing."""
    if "open(" not in code and "write" not in code:
        return []
    names = dict(_ASSIGNED.findall(code))
    targets = ("".join(groups).strip() for groups in _CODE_WRITES.findall(code))
    return [target.strip("'\"") if target[:1] in "'\"" else names.get(target, UNNAMED_FILE) for target in targets]


def _add_command(script: Script, words: list[str]) -> None:
    script.commands.append(words)
    program, rest = words[0].rpartition("/")[2], words[1:]
    operands = [word for word in rest if not word.startswith("-")]
    if program in ("sed", "perl") and any(re.match(r"-[a-zA-Z]?i|--in-place", word) for word in rest):
        script.writes += operands[-1:]
    elif program in _WRITERS:
        script.writes += operands
    elif program in _COPIERS:
        script.writes += operands[-1:]
        script.removes += operands[:-1] if program == "mv" else []
    elif program in ("rm", "rmdir", "unlink"):
        script.removes += operands
    elif _INTERPRETER.fullmatch(program):
        inline = [code for flag, code in pairwise(rest) if flag in ("-c", "-e")]
        script.bodies += inline
        if inline or not operands:
            script.writes += files_written_by(inline[0] if inline else "\n".join(script.bodies[-1:]))
        else:
            script.runs += operands[:1]
    elif program == "git" and operands[:1] in (["checkout"], ["restore"]) and not {"-b", "--staged"} & set(rest):
        script.restores += operands[1:]
    elif program == "git" and operands[:1] == ["reset"] and "--hard" in rest:
        script.restores.append(".")
    elif script.change:
        return
    elif _MANAGERS.fullmatch(program) and (verb := next(filter(_CHANGING_SUBCOMMAND.fullmatch, operands[:2]), None)):
        script.change = f"runs {program} {verb}"
    elif (
        program in _CHANGERS
        or (program == "find" and "-delete" in rest)
        or (program == "curl" and _HTTP_CHANGE.search(" ".join(words)))
        or (program in ("psql", "mysql", "sqlite3") and changes_rows(" ".join(rest + script.bodies[-1:])))
    ):
        script.change = f"runs {program}"


def changes_rows(sql: str) -> bool:
    return _SQL_CHANGE.search(sql) is not None
