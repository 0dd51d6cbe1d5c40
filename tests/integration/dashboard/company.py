"""A ledger of two months. Each name of the other team has the word `hidden` in it."""

from datetime import UTC, datetime, timedelta

from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from usage_gateway.usage.charges import Caveat, Certainty, Charge

from .served import hash_key

MONTH = "2026-11"
AWKWARD_MONTH = "2026-09"
SONNET = "claude-sonnet-4-6"
CALLER_KEY = "sk-key-of-the-caller"
COLLEAGUE_KEY = "sk-key-of-a-colleague"
HIDDEN_KEY = "sk-key-of-another-team"
ROUNDED_HASH = "123456789000"
SIXTEEN = "sixteen-letters!"
FIFTEEN = SIXTEEN[:-1]
ACCENTED_KEY = "clé-de-l'équipe-à-part"
AWKWARD_NAMES = (
    "<script>alert(1)</script><img src=x>",
    "\"' onmouseover='x' autofocus \"",
    "a=b&where=c#d%20+e;f,g",
    "two\r\nlines\n",
    "nul\0here",
    "\u202eright to left שלום",
    "=SUM(A1)",
    "{{ 7 * 7 }}'); DROP TABLE items; --",
    "padded",
    " padded",
    "padded\u00a0",
    "   ",
    "long" + "長" * 250,
)
_NOON = datetime(2026, 11, 10, 12, tzinfo=UTC)


def _spend(key, name, at, model=SONNET, **fields):
    """Return a request for 100,000 fresh tokens, which cost $0.30 at Sonnet's $3 a million."""
    own = {
        "charges": (Charge(model, 100_000, 0, 0, 0),),
        "key_hash": hash_key(key),
        "session": f"{name}-session",
        "request_id": f"{name}-request",
        "tags": {f"x-{name}": f"{name}-tag"},
    }
    return build_record(model, at, **own | fields)


def _list_records():
    unfetched = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.BATCH_NOT_FETCHED, "charges": ()}
    for at in (_NOON - timedelta(days=30), _NOON):
        for key, name in ((CALLER_KEY, "own"), (COLLEAGUE_KEY, "colleague"), (HIDDEN_KEY, "hidden")):
            yield _spend(key, name, at)
            yield _spend(key, name, at, f"{name}-unpriced-model")
            yield _spend(key, name, at, upstream=f"http://{name}-upstream", deployment=f"{name}-deployment")
            yield _spend(key, name, at, path="/v1/messages/batches", response_id=f"{name}-batch", **unfetched)
        yield _spend(HIDDEN_KEY, "hidden", at, "hidden-priced-model")
        for key in (SIXTEEN, FIFTEEN, ACCENTED_KEY):
            yield _spend(key, "hidden", at, tenant="hidden-unlisted")
        yield _spend("sk-key-of-no-tenant", "hidden", at)
    for name in AWKWARD_NAMES:
        names = {"tenant": name, "session": name, "deployment": name, "request_id": name}
        yield _spend("sk-awkward", "", _NOON.replace(month=9), name, **names, tags={"x-tag": name})


def write_company(folder):
    """Write the ledger and the operator's files, and return the flags that name them."""
    fill_ledger(folder / "ledger.db", [*_list_records()])
    (folder / "tenants.csv").write_text(
        "key_hash,tenant,user,hidden column\n"
        f"{hash_key(CALLER_KEY)},search,dev-01,\n"
        f"{hash_key(COLLEAGUE_KEY)},search,colleague-02,\n"
        f"{hash_key(HIDDEN_KEY)},hidden-team,hidden-user,\n"
        f"{ROUNDED_HASH},hidden-team,,\n"
    )
    (folder / "budgets.csv").write_text(
        "tenant,budget,hidden column\nsearch,4321,\nhidden-team,0.01,\nhidden-idle,8765,\n"
    )
    (folder / "prices.toml").write_text(
        '[models."hidden-priced-model"]\ninput = 1\noutput = 2\n'
        '[models."hidden-unused-model"]\ninput = 1\noutput = 2\n'
        '[models."hidden-empty-entry"]\n'
    )
    return {
        "ledger": folder / "ledger.db",
        "tenants": [folder / "tenants.csv"],
        "budgets": folder / "budgets.csv",
        "prices": folder / "prices.toml",
    }
