"""One contract for every archive."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from snapshotstore.config import ArchiveConfig
from snapshotstore.errors import ReadOnlyStore
from snapshotstore.storage.folder import FolderArchive
from snapshotstore.storage.s3 import S3Archive


@pytest.fixture(params=["folder", "moto", "moto versioned", "minio", "minio versioned"])
def archive(request, tmp_path):
    if request.param == "folder":
        return FolderArchive(tmp_path / "new" / "archive")
    name, *versioned = request.param.split()
    server = request.getfixturevalue(name)
    bucket = server.new_bucket(versioned=bool(versioned))
    return S3Archive(ArchiveConfig(url=f"s3://{bucket}/a/prefix/", endpoint_url=server.endpoint))


def test_an_empty_archive(archive):
    assert (archive.read("runs/a/x"), archive.open("runs/a/x"), list(archive.list(""))) == (None, None, [])
    assert archive.delete(["runs/a/x"]) == {}
    archive.tidy()


def test_write_read_and_replace(archive):
    large = bytes(range(256)) * 10_000
    assert archive.write({"runs/a/x": b"0123456789", "runs/a/empty": b"", "runs/b/large": io.BytesIO(large)}) == {}
    assert [archive.read("runs/a/x", *span) for span in ((), (2, 3), (8, 100), (50, 1))] == [
        b"0123456789",
        b"234",
        b"89",
        b"",
    ]
    assert archive.read("runs/a/empty", 0, 1) == b""
    assert archive.read("runs/b/large") == large
    archive.write({"runs/a/x": b"new"})
    assert archive.read("runs/a/x") == b"new"


def test_an_open_object_outlives_its_deletion(archive):
    archive.write({"x": b"content"})
    with archive.open("x") as file:
        assert archive.delete(["x"]) == {}
        assert (file.read(), archive.read("x")) == (b"content", None)


def test_of_racing_creators_one_wins(archive):
    def create(number):
        assert archive.write({"id": b"%d" % number}, replace=False) == {}
        return archive.read("id")

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(create, range(4)))) == 1


def test_listing_is_ordered_and_by_prefix(archive):
    archive.write({"runs/b/2": b"22", "runs/a/10": b"1", "runs/a/2": b"", "holds/1": b"h", "runsx": b""})
    assert list(archive.list("runs/")) == [("runs/a/10", 1), ("runs/a/2", 0), ("runs/b/2", 2)]
    assert list(archive.list("runs/a/1")) == [("runs/a/10", 1)]
    assert list(archive.list("runs/", after="runs/a/2")) == [("runs/b/2", 2)]
    assert len(list(archive.list(""))) == 5


def test_deleting_one_key_spares_those_that_start_like_it(archive):
    archive.write({"runs/a/1.full": b"", "runs/a/1.summary": b"", "runs/a/10.full": b""})
    assert archive.delete(["runs/a/1.full", "runs/a/1.absent"]) == {}
    assert [key for key, _ in archive.list("")] == ["runs/a/1.summary", "runs/a/10.full"]


def test_more_keys_than_a_page(archive):
    keys = [f"runs/a/run.{number:04}" for number in range(1005)]
    for start in range(0, len(keys), 201):
        assert archive.write(dict.fromkeys(keys[start : start + 201], b"x")) == {}
    assert [key for key, _ in archive.list("runs/")] == keys
    assert archive.delete(keys) == {}
    assert list(archive.list("")) == []


def test_read_only(archive):
    archive.write({"x": b"1"})
    archive.read_only = True
    for change in (lambda: archive.write({"x": b"2"}), lambda: archive.delete(["x"])):
        with pytest.raises(ReadOnlyStore):
            change()
    assert archive.read("x") == b"1"


def test_map_keeps_order_and_raises(archive):
    assert list(archive.map(abs, range(-50, 0))) == list(range(50, 0, -1))
    with pytest.raises(ZeroDivisionError):
        list(archive.map(lambda number: 1 / number, [1, 0]))
