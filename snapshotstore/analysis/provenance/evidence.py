"""A value and the way that it came."""

from typing import Any, Literal

from msgspec import Struct

Shape = Literal["identifier", "path", "date", "number", "quotation", "word"]


class Origin(Struct, frozen=True):
    step: int
    """0 is the start of the run."""
    path: str


class Evidence(Struct, kw_only=True):
    value: Any
    origin: Origin | None = None
    argument: str = ""
    """Where the value was used."""
    in_text: bool = False
    """Whether it is only a part of that argument."""
    shape: Shape = "word"
    source: str | None = None
    """What the origin is, in words, such as "the result of get_order"."""
    source_kind: str | None = None
    run_id: str | None = None
    """The run that `origin` is in, if that is an earlier one."""
    match: Literal["exact", "reworded", "partial"] | None = None
    excerpt: str | None = None
    visible: bool | None = None
    """Whether the model's context held it at that moment. None where no model call was recorded."""
    too_short: bool = False
    """A single character, which is traced only to a field of the same name."""
    new_name: bool = False
    """The name of a file that this very call makes."""
    claimed_at: int | None = None
    """For a value without an origin, the earlier step at which the model itself wrote it."""
    nearest: str | None = None
    """For a value without an origin, one in the record that is spelt almost alike."""
    chain: "list[Evidence]" = []
    """The value that the origin was fetched with, then the one that its origin was fetched with, to the root."""
