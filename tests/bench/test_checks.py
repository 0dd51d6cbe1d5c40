"""The benchmark's checks must refuse a wrong answer, a wrong log and a wrong ledger."""

import json

import pytest

from tests.support import wire

from .accounts import Accounts
from .apis import APIS, messages
from .contenders import Contender
from .content import CONTENTS
from .traffic import Workload, WrongAnswer


def line(name, fresh=5000, charged=5000, certainty="exact"):
    usage, charge = (dict(zip(wire.COUNTS, (n, 1200, 3000, 7), strict=True)) for n in (fresh, charged))
    return json.dumps({"id": name, "certainty": certainty, "usage": usage, "charges": [charge]}) + "\n"


def open_accounts(folder, log, ledger=()):
    (folder / "log").write_text("".join(log))
    (folder / "ledger").write_text("".join(ledger))
    return Accounts(folder / "log", ["cat", folder / "ledger"], None, patience_seconds=0)


def test_true_accounts_pass(tmp_path):
    log = [line("a"), line("b"), line("c", certainty="partial")]
    accounts = open_accounts(tmp_path, log, reversed(log))
    accounts.check_log(messages, [7, 7], abandoned=1)
    accounts.check_ledger()


@pytest.mark.parametrize(
    "others",
    [
        [],  # One line holds each count twice, and must not pass for two.
        [line("b"), line("c")],
        [line("b", fresh=6200)],
        [line("b", charged=6200)],
        [line("b", certainty="unverified")],
    ],
)
def test_a_wrong_log_fails(tmp_path, others):
    with pytest.raises(WrongAnswer):
        open_accounts(tmp_path, [line("a"), *others]).check_log(messages, [7, 7])


@pytest.mark.parametrize("others", [[], [line("a")], [line("b"), line("b")], [line("b", charged=6200)]])
def test_a_wrong_ledger_fails(tmp_path, others):
    with pytest.raises(WrongAnswer):
        open_accounts(tmp_path, [line("a"), line("b")], [line("a"), *others]).check_ledger()


@pytest.mark.parametrize("rewrites", [False, True])
@pytest.mark.parametrize("content", CONTENTS, ids=lambda content: content.title)
@pytest.mark.parametrize("api", APIS, ids=lambda api: api.TITLE)
def test_a_changed_answer_fails(api, content, rewrites):
    workload, proxy = Workload(api, content, answer_bytes=60_000), Contender("proxy", "", rewrites=rewrites)
    workload.check_json(proxy, workload.json_answer)
    word = content.encode(content.sample.split()[0])[1:-1]
    for old, new in [(word, b"changed"), (b'tokens":400', b'tokens":401')]:
        with pytest.raises(WrongAnswer):
            workload.check_json(proxy, workload.json_answer.replace(old, new))


def test_a_gateway_must_mark_its_answer(tmp_path):
    gateway = Contender("gateway", "", accounts=open_accounts(tmp_path, []))
    with pytest.raises(WrongAnswer, match="wrong usage"):
        Workload().check_json(gateway, Workload().json_answer)
