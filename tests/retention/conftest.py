import pytest

from tests.support.traces import MANUAL


@pytest.fixture
def host(make_store, tmp_path, clock):
    """Makes a host. All of them share one archive and nothing else."""
    config = f'[archive]\nurl = "{tmp_path}/archive"\n' + MANUAL
    return lambda name, more="": make_store(tmp_path / name, more + config, clock=clock)


@pytest.fixture
def here(host):
    return host("here")


@pytest.fixture
def there(host):
    return host("there")
