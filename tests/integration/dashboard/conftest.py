import pytest

from .company import AWKWARD_MONTH, CALLER_KEY, MONTH, write_company
from .served import OPERATOR_KEY, serve_here


@pytest.fixture(scope="package")
def company(tmp_path_factory):
    return write_company(tmp_path_factory.mktemp("company"))


@pytest.fixture(scope="package")
def dashboard(company):
    """One dashboard for all the tests that change nothing."""
    with serve_here(**company) as served:
        served.read_report(since=f"{AWKWARD_MONTH}-01", until=f"{MONTH}-30")
        served.read_report(since="1971-01-01")
        yield served


@pytest.fixture(scope="package")
def keys(dashboard):
    """What each kind of viewer gets in with."""
    return {
        "operator": OPERATOR_KEY,
        "team": dashboard.copy_link("search", month=MONTH),
        "caller": CALLER_KEY,
    }
