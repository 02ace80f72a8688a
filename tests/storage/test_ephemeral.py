"""An ephemeral store's home in a temporary folder that outlives the process, and that others can write to."""

import os
import tempfile

import pytest

from snapshotstore import Store

KILLED = """
import os, snapshotstore
with snapshotstore.Store(ephemeral=True).run("timed out") as run:
    run.tool_call("lookup", result="found")
    print(run.id, flush=True)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def shared(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("SNAPSTORE_ARCHIVE_URL", str(tmp_path / "archive"))
    return folder


def test_the_next_start_uploads_a_killed_run(python, shared, make_store):
    run_id = python(KILLED, code=-9).stdout.strip()
    with Store(ephemeral=True) as store, store.run("next"):
        pass
    killed = make_store().load(run_id)
    assert (killed.summary.status, killed.step(1).result) == ("interrupted", "found")
    assert [(path.name, path.stat().st_mode & 0o777) for path in shared.rglob("*")] == [
        (f"snapstore-{os.geteuid()}", 0o700)
    ]


def test_each_archive_has_a_home_of_its_own(make_store, monkeypatch):
    def home(url, endpoint=""):
        monkeypatch.setenv("SNAPSTORE_ARCHIVE_URL", url)
        monkeypatch.setenv("SNAPSTORE_ARCHIVE_ENDPOINT_URL", endpoint)
        return make_store(ephemeral=True).home

    assert home("s3://runs/a") == home("s3://runs/a/")
    assert len({home("s3://runs/a"), home("s3://runs/b"), home("s3://runs/a", "http://127.0.0.1:9")}) == 3


def test_the_home_stays_until_its_last_store_closes(make_store):
    first, second = make_store(ephemeral=True), make_store(ephemeral=True)
    with second.run("open") as run:
        with first.run("other"):
            pass
        first.close()
        run.tool_call("later")
    first.close()
    assert second.home.exists()
    second.close()
    assert not second.home.exists()
    assert make_store().load(run.id).summary.status == "success"


@pytest.mark.parametrize("kind", ["link", "open to all", "another user's"])
def test_a_folder_that_is_not_private_is_not_used(kind, shared, tmp_path, make_store, caplog):
    taken = shared / f"snapstore-{os.geteuid()}"
    if kind == "link":
        (tmp_path / "elsewhere").mkdir(0o700)
        taken.symlink_to(tmp_path / "elsewhere")
    else:
        taken.mkdir()
        taken.chmod(0o777 if kind == "open to all" else 0o700)
    if kind == "another user's":
        if os.geteuid():
            pytest.skip("only root can give a folder away")
        os.chown(taken, 12345, 12345)
    with make_store(ephemeral=True).run("private") as run:
        assert list(taken.iterdir()) == []
    assert "not this user's private folder" in caplog.text
    assert make_store().load(run.id).summary.name == "private"
