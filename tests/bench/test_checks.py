"""The benchmark's checks must refuse a wrong answer, a wrong log and wrong stored records."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from tests.support import wire

from .accounts import Accounts, PeerRecords
from .apis import APIS, chat, messages
from .client import check_requests_arrived
from .contenders import GATEWAY, NGINX, WORKERS, Contender, Setup, name_variant, run_peer
from .content import CONTENTS, ESCAPED, RAW
from .measures import added_latency, rate
from .peers import FERRO, SMG, SWITCHYARD, Peer
from .processes import ALL_CORES, CORES
from .report import format_ratio, format_targets
from .results import Results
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


def test_a_gateway_must_mark_its_answer():
    gateway = Contender("gateway", "", marks=True)
    with pytest.raises(WrongAnswer, match="wrong usage"):
        Workload().check_json(gateway, Workload().json_answer)


def open_peer_records(folder, rows):
    with closing(sqlite3.connect(folder / "log.db")) as database, database:
        database.execute("CREATE TABLE request_logs (prompt_tokens, completion_tokens)")
        database.executemany("INSERT INTO request_logs VALUES (?, ?)", rows)
    return PeerRecords(folder / "log.db", FERRO.records[1], patience_seconds=0)


def test_a_peers_true_rows_pass_once(tmp_path):
    records = open_peer_records(tmp_path, [(8000, 7), (0, 0), (8000, 7)])
    records.check_log(chat, [7, 7], abandoned=1)
    with pytest.raises(WrongAnswer):
        records.check_log(chat, [7])


@pytest.mark.parametrize("others", [[], [(8000, 7), (8000, 7)], [(5000, 7)], [(8000, 0)]])
def test_a_peers_wrong_rows_fail(tmp_path, others):
    with pytest.raises(WrongAnswer):
        open_peer_records(tmp_path, [(8000, 7), *others]).check_log(chat, [7, 7])


def test_a_peer_may_drop_a_requests_escapes_but_not_its_text():
    body, peer = Workload(content=ESCAPED).json_request, Contender("peer", "", rewrites=True)
    size = len(RAW.encode(json.loads(body)))
    check_requests_arrived(peer, SimpleNamespace(request_sizes=[size]), 1, body)
    for contender, arrived in [(peer, size - 100), (Contender("proxy", ""), size)]:
        with pytest.raises(WrongAnswer):
            check_requests_arrived(contender, SimpleNamespace(request_sizes=[arrived]), 1, body)


def test_no_peer_starts_beside_a_real_network(monkeypatch):
    links = {name: SimpleNamespace(isup=True) for name in ("lo", "eth0")}
    monkeypatch.setattr(psutil, "net_if_stats", lambda: links)
    monkeypatch.setattr(Peer, "install", lambda peer: pytest.fail("it was about to start"))
    with pytest.raises(RuntimeError, match="eth0 is up"), run_peer(FERRO, Setup("", chat, CORES)):
        pass


@pytest.mark.parametrize(
    ("quantity", "ratio"),
    [(rate(ALL_CORES, messages), "0.50x Switchyard"), (added_latency(ALL_CORES, messages), "2.00x SMG")],
)
def test_a_ratio_is_to_the_best_peer_and_never_to_nginx(quantity, ratio):
    results = Results()
    figures = {GATEWAY: 4, SMG.name: 2, SWITCHYARD.name: 8, NGINX: 99 if quantity.is_rate else 1}
    for name, figure in figures.items():
        results.add(quantity, name, 1, figure)
    assert format_ratio(results, quantity, GATEWAY) == ratio


def test_a_target_is_judged_on_its_own_contenders():
    results, quantity = Results(), rate(ALL_CORES, messages)
    for name, figure in {GATEWAY: 1, name_variant(WORKERS, GATEWAY): 3, SMG.name: 2}.items():
        results.add(quantity, name, 1, figure)
    results.incomplete.add((quantity, SWITCHYARD.name))
    assert "2 workers, to SMG's | >= 1.0x | 1.50x | met" in format_targets(results, [GATEWAY])
    results.incomplete.add((quantity, SMG.name))
    assert "2 workers, to SMG's | >= 1.0x | 1.50x | **incomplete**" in format_targets(results, [GATEWAY])
