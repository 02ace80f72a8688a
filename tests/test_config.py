from datetime import datetime, timedelta

import pytest

from snapshotstore import ConfigError, Store
from snapshotstore.config_loading import load_config
from snapshotstore.records.times import parse_duration


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[retention]\nful = "1h"', "unknown key 'retention.ful'; did you mean retention.full"),
        ('[retension]\nfull = "1h"', "did you mean retention"),
        ('full = "1h"', "did you mean retention.full"),
        ('[retention]\nfull = "3 fortnights"', "retention.full: '3 fortnights' is not a duration"),
        ("[retention]\nfull = 72", "retention.full: 72 is not a duration"),
        ('[retention]\nfull = "1M"', "is not a duration"),
        ('[retention]\nfull = "-1h"', "is not a duration"),
        ('[retention]\nfull = "9999999d"', "out of range"),
        ("[retention]\nfull = 72h", "not valid TOML: .*line 2"),
        ('retention = "72h"', "must be a table"),
        ('[[retention.keep]]\nstatus = "failed"\nfull = "1d"', "'failed' is not a status"),
        ('[[retention.keep]]\nlable = "x"\nfull = "1d"', "lable"),
        ('[archive]\nurl = "gs://bucket"', "s3://bucket/prefix"),
        ('[archive]\nendpoint_url = "http://127.0.0.1:9000"', "needs url"),
        ('[archive]\nurl = "s3:/bucket"', "s3://bucket/prefix"),
        ('[catalog]\nurl = "postgresql://u:p@host:port/db"', "not a number"),
        ('[archive]\nurl = "s3://runs--usw2-az1--x-s3/agents"', "directory bucket"),
        ('[archive]\nurl = "/mnt/runs"\nkms_key_id = "alias/runs"', "kms_key_id needs url"),
        ('[archive]\nkms_key_id = "alias/runs"', "kms_key_id needs url"),
        ('[catalog]\nurl = "postgresql://u:p@ss@host/db"', "write it as %40"),
        ('[catalog]\nurl = "mysql://host/db"', "postgresql://"),
        ("[masking]\npatterns = ['(']", "not a regular expression"),
    ],
)
def test_bad_configuration_fails_at_once_in_one_line(make_store, snapstore, text, said):
    with pytest.raises(ConfigError, match=said):
        make_store(config=text)
    [line] = snapstore("ls", code=1).output.splitlines()
    assert "config.toml" in line


def test_a_file_as_windows_saves_it(home):
    home.mkdir()
    (home / "config.toml").write_bytes(b'\xef\xbb\xbf\r\n[retention]\r\n\r\nfull = "2 days" # \xe2\x80\xa8\r\n')
    assert load_config(home).retention.full == 2 * 86400
    (home / "config.toml").write_text("[retention]", encoding="utf-16")
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load_config(home)


def test_the_environment_overrules_the_file(tmp_path, home, monkeypatch):
    (tmp_path / "team.toml").write_text('[retention]\nfull = "1h"\ndecisions = "2h"\n[archive]\nurl = "runs"')
    monkeypatch.setenv("SNAPSTORE_CONFIG", str(tmp_path / "team.toml"))
    monkeypatch.setenv("SNAPSTORE_RETENTION_FULL", "5m")
    monkeypatch.setenv("SNAPSTORE_READ_ONLY", "true")
    monkeypatch.setenv("SNAPSTORE_MASKING_FIELDS", '["pin"]')
    config = load_config(home)
    assert (config.retention.full, config.retention.decisions, config.read_only) == (300, 7200, True)
    assert (config.masking.fields, config.archive.url) == (["pin"], str(tmp_path / "runs"))
    monkeypatch.setenv("SNAPSTORE_RETENTION_FULL", "soon")
    with pytest.raises(ConfigError, match=r"^SNAPSTORE_RETENTION_FULL: "):
        load_config(home)


def test_a_misspelt_variable_is_refused_and_those_of_kubernetes_are_not(home, monkeypatch):
    monkeypatch.setenv("SNAPSTORE_SERVER_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("SNAPSTORE_SERVER_SERVICE_HOST", "127.0.0.1")
    assert load_config(home).server.port == 4318
    monkeypatch.setenv("SNAPSTORE_ARCHIVE_URI", "s3://bucket")
    with pytest.raises(ConfigError, match="did you mean SNAPSTORE_ARCHIVE_URL"):
        load_config(home)


def test_other_mistakes_at_store(tmp_path):
    (tmp_path / "file").touch()
    for options, said in (
        ({"config": tmp_path / "absent.toml"}, "check the path"),
        ({"home": tmp_path / "file"}, "as the home"),
        ({"clock": datetime.now}, "time zone"),
    ):
        with pytest.raises(ConfigError, match=said):
            Store(**options)


@pytest.mark.parametrize("text", ["36h", "1d12h", "1.5 days", " 2160m ", "36 Hours"])
def test_spellings_of_a_duration(text):
    assert parse_duration(text) == timedelta(hours=36)
