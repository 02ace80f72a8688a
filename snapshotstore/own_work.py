"""Marks the functions beneath which a store does its own reading and upkeep, which a rerun's guard lets through."""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
OWN_WORK: set[CodeType] = set()


def own_work(function: F) -> F:
    OWN_WORK.add(function.__code__)
    return function
