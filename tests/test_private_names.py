import ast
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest

from snapshotstore import private_names
from snapshotstore.private_names import TESTED, Private, UnsupportedVersion

TABLE = {name: entry for name, entry in vars(private_names).items() if isinstance(entry, Private)}
DOCUMENTED = {"_asdict", "_fields", "_replace", "_exit", "_getframe"}  # Python's own, which only look private


@pytest.mark.parametrize("name", TABLE)
def test_the_installed_package_has_the_name(name):
    entry = TABLE[name]
    assert entry.package in TESTED
    try:
        entry.package == "python" or version(entry.package)
    except PackageNotFoundError:
        pytest.skip(f"{entry.package} is not installed")
    if entry.is_expected():
        assert entry.owner()
    with pytest.raises(UnsupportedVersion, match="_gone"):
        entry._replace(path=f"{entry.path}_gone").owner()


def test_the_source_touches_no_private_name_that_the_table_lacks():
    own, used = set(), {}
    for path in Path(private_names.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                    own.add(name)
                case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                    own.add(name)
                case ast.Attribute(_, name) | ast.alias(name):
                    used[name] = path.name
                case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                    used[name] = path.name
    known = own | DOCUMENTED | {entry.name for entry in TABLE.values()}
    assert {name: file for name, file in used.items() if re.match("_[^_]", name) and name not in known} == {}
