"""`snapstore search`."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from snapshotstore.cli import text
from snapshotstore.cli.common import filter_options, json_option, limit_option, print_json, with_store
from snapshotstore.store import Store

if TYPE_CHECKING:
    from snapshotstore.analysis.search import Hit, SearchCounts


def _line(hit: Hit) -> str:
    start, end = hit.match
    pieces = (hit.excerpt[:start], hit.excerpt[start:end], hit.excerpt[end:])
    before, match, after = (re.sub(r"\s+", " ", text.safe(piece)) for piece in pieces)
    step = "run" if hit.step is None else f"step {hit.step}"
    field = hit.field if hit.kind in ("run", "model") else f"{text.one_line(hit.kind)} {hit.field}"
    place = f"{hit.run_id[: text.SHORT_ID]}  {text.one_line(hit.name, 24)}  {step:<8} {text.dim(f'{field:<14}')}"
    return f"{place}  {before.lstrip()}{click.style(match, fg='yellow', bold=True)}{after.rstrip()}"


def _closing(counts: SearchCounts, hits: int, cut: bool) -> str:
    found = text.plural(hits, "match").replace("matchs", "matches") if hits else "No match"
    said = [f"{'The newest ' if cut else ''}{found}; searched {text.plural(counts.searched, 'run')}."]
    if cut:
        said.append("--limit shows more.")
    if counts.summaries_only:
        said.append(f"{text.plural(counts.summaries_only, 'more run')} had only a summary left.")
    if counts.unreadable:
        said.append(f"{text.plural(counts.unreadable, 'run')} could not be read; `snapstore check` tells more.")
    return " ".join(said)


@click.command("search")
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@filter_options
@limit_option(100)
@json_option
@with_store
def search_command(store: Store, words: tuple[str, ...], conditions: dict[str, Any], limit: int, as_json: bool) -> int:
    """Find text in prompts, arguments, results, outputs, decisions and events, newest run first.

    Letter case, spacing, quotation marks and Markdown do not matter. Exits with 1 if nothing is found.

    \b
    Example:
      snapstore search "you will get a full refund" --name support --since 2d
    """
    from snapshotstore.analysis.search import search

    found, hits = search(store, " ".join(words), store.filter(**conditions)), []
    whole_folder = not conditions and not (store.config.archive.url or "").startswith("s3://")
    can_fork = threading.active_count() == 1 and (os.cpu_count() or 1) > 1
    with found.with_second_core() if whole_folder and can_fork else contextlib.nullcontext():
        for hit in islice(found, limit):
            hits.append(hit)
            if not as_json:
                click.echo(_line(hit))
        more = next(iter(found), None) is not None
    if as_json:
        print_json({"hits": hits, "counts": found.counts, "more": more})
    else:
        click.echo(text.dim(_closing(found.counts, len(hits), more)), err=True)
    return int(not hits)
