"""Generates the CLI and configuration references. `make docs` writes them, and a test fails when they are stale."""

import re
from pathlib import Path

import click

from snapshotstore.cli import cli
from snapshotstore.config_loading import variable_for

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "config.example.toml"

CLI_OPENING = """# Commands

Generated from `--help`.

- A run is named by its id, a unique start of it, or `last`: the latest recorded or imported, children aside.
- Times are ages (`2h`) or dates (`2027-01-02`, `2027-01-02T09:30`), and are read and printed in UTC.
- `--json` is strict JSON, in the same shapes as the HTTP API.
- Exit codes: 0 fine, 1 a negative answer or a failure, 2 wrong usage.
- Shell completion: `eval "$(_SNAPSTORE_COMPLETE=bash_source snapstore)"`, or `zsh_source` or `fish_source`.
"""
CONFIGURATION_OPENING = """# Configuration

Generated from [config.example.toml](../config.example.toml).

The home is `--home`, `SNAPSTORE_HOME` or the user's data folder. The configuration is `--config`, `SNAPSTORE_CONFIG` or
`config.toml` in the home, and a relative path in it starts from the file's folder. An environment variable overrules
the file; write a list or a table there as JSON. A duration is a number and a unit: `s`, `m`, `h`, `d` or `w`.
"""


def commands(command=cli, parent=None, name="snapstore"):
    context = click.Context(command, parent, name, terminal_width=100, help_option_names=["-h", "--help"])
    yield context
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, child), context, child)


def cli_reference():
    return CLI_OPENING + "".join(
        f"\n## {each.command_path}\n\n```text\n{each.get_help()}\n```\n" for each in commands()
    )


def described_keys():
    """Each key of the example by its dotted name, with its default and the comment above it."""
    section, lines = "", EXAMPLE.read_text().splitlines()
    for above, line in zip(["", *lines], lines, strict=False):
        if heading := re.fullmatch(r"\[(\w+)]", line):
            section = f"{heading[1]}."
        elif key := re.fullmatch(r"(# )?(\w+) = (.+)", line):
            yield section + key[2], "" if key[1] else f"`{key[3]}`", above.removeprefix("# ")


def configuration_reference():
    rows = "".join(
        f"| `{key}` | {default} | {about} | `{variable_for(key)}` |\n" for key, default, about in described_keys()
    )
    return f"{CONFIGURATION_OPENING}\n| Key | Default | Meaning | Variable |\n|---|---|---|---|\n{rows}"


PAGES = {"cli.md": cli_reference, "configuration.md": configuration_reference}

if __name__ == "__main__":
    for page, generate in PAGES.items():
        (ROOT / "docs" / page).write_text(generate())
