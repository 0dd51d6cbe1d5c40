import pytest

from .site import Site


@pytest.fixture
def site(ledger_flag, waits, caplog):
    with Site(ledger_flag) as site:
        yield site
    assert not [one for one in caplog.get_records("call") if one.exc_info]
