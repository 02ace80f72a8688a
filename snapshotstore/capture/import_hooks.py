"""Patches a module once it is imported."""

import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from snapshotstore.internal_errors import guarded

Patch = Callable[[Any], None]
Execute = Callable[[Any, ModuleType], None]


def _apply(patch: Patch, module: ModuleType) -> None:
    with guarded(f"hook {module.__name__}"):
        patch(module)


class _Loader:
    """Stands in for a module's own loader, until the module runs."""

    def __init__(self, loader: Any, patches: list[Patch], execute: Execute | None) -> None:
        self._loader, self._patches, self._execute = loader, patches, execute

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        if self._execute:
            self._execute(self._loader, module)
        else:
            self._loader.exec_module(module)
        for patch in self._patches:
            _apply(patch, module)


class _Finder:
    def __init__(self) -> None:
        self.patches: dict[str, list[Patch]] = {}
        self.executors: dict[str, Execute] = {}
        self._searching: set[tuple[str, int]] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.patches or (search := (name, threading.get_ident())) in self._searching:
            return None
        self._searching.add(search)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.discard(search)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self.patches[name], self.executors.get(name))  # type: ignore[assignment]
        return spec


_finder = _Finder()


def when_imported(name: str, patch: Patch, execute: Execute | None = None) -> None:
    """`execute` runs the module in its loader's place, if it is not imported yet."""
    if module := sys.modules.get(name):
        return _apply(patch, module)
    _finder.patches.setdefault(name, []).append(patch)
    if execute:
        _finder.executors[name] = execute
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
