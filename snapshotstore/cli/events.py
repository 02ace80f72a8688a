"""`snapstore events`."""

import contextlib
from typing import Any

import click

from snapshotstore.analysis.events import CHANNELS, Event, EventFilter, events, levels_from
from snapshotstore.analysis.following import follow
from snapshotstore.cli import text
from snapshotstore.cli.common import filter_options, json_option, limit_option, print_json, with_store
from snapshotstore.records.steps import LEVELS
from snapshotstore.store import Store

_COLOURS = {"debug": "bright_black", "warn": "yellow", "error": "red"}


def event_line(event: Event) -> str:
    level = click.style(text.one_line(event.level, 5).ljust(5), fg=_COLOURS.get(event.level))
    notes = [] if event.data is None else [text.one_line(event.data, 160)]
    if event.run_id:
        notes.append(f"({text.one_line(event.name, 32)} {event.run_id[: text.SHORT_ID]}, step {event.step})")
    parts = [text.dim(f"{event.at:%Y-%m-%d %H:%M:%S.%f}"[:-3]), level, text.one_line(event.channel, 32).ljust(11)]
    return "  ".join([*parts, text.one_line(event.summary, 400), *map(text.dim, notes)])


@click.command("events")
@click.argument("run", required=False)
@filter_options
@click.option("--channel", "channels", multiple=True, help=f"One of {', '.join(CHANNELS)}, or yours. May be repeated.")
@click.option("--level", type=click.Choice(LEVELS), help="This level and those above it.")
@click.option("--grep", metavar="TEXT", help="Events with this text in their summary or data.")
@click.option("--follow", "-f", "following", is_flag=True, help="Go on printing new events. With --json, one a line.")
@limit_option(50)
@json_option
@with_store
def events_command(
    store: Store,
    run: str | None,
    conditions: dict[str, Any],
    channels: tuple[str, ...],
    level: str | None,
    grep: str | None,
    following: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List the latest diagnostic events, of one run or of all and outside any. Times are UTC.

    \b
    Example:
      snapstore events --channel mcp --level warn --follow
    """
    run_id = run and store.reader.resolve(run)
    runs = store.filter(**conditions)
    wanted = EventFilter(runs=runs, run_id=run_id, channels=channels, levels=levels_from(level), text=grep)
    if following:
        with contextlib.suppress(KeyboardInterrupt):
            for event in follow(store, wanted, backlog=limit):
                if as_json:
                    print_json(event, compact=True)
                else:
                    click.echo(event_line(event))
    elif as_json:
        print_json(events(store, wanted, limit=limit))
    elif found := events(store, wanted, limit=limit):
        click.echo("\n".join(map(event_line, reversed(found))))
    else:
        click.echo("No event matches. `run.event(...)` and `store.event(...)` record them.", err=True)
