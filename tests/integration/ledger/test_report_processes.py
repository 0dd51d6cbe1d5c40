"""A long period is priced by several processes. That changes no figure, and nothing outlasts the command."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.bench.ledger_data import MONTH, generate_ledger
from tests.support.process import COMMAND, clean_environment, list_workers, wait_until
from tests.support.tangled import PRICES, fill_tangled_ledger
from tests.support.workers import has_ended
from usage_gateway.cli.main import main
from usage_gateway.reports.line_items import making

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("command", ["report", "cache"])
def test_two_processes_give_what_one_does(ledger_flag, tmp_path, monkeypatch, capfd, command):
    fill_tangled_ledger(ledger_flag, 2)
    (prices := tmp_path / "prices.toml").write_text(PRICES)
    monkeypatch.setattr(making, "FEW_REQUESTS", 10)
    started = []
    start_processes = making.start_processes
    monkeypatch.setattr(
        making, "start_processes", lambda count: started.append(count) or start_processes(count)
    )
    flags = [f"--ledger={ledger_flag}", f"--prices={prices}", "--since=2026-10-23", "--until=2026-11-09"]
    flags += ["--timezone=Europe/Berlin", "--by=request", "--format=json"]
    answers = []
    for count in (1, 2):
        assert main([command, *flags, f"--processes={count}"]) == 0
        answers.append(capfd.readouterr())
    assert started == [2]
    assert answers[0] == answers[1] and answers[0].out.count('"request"') > 100


@pytest.fixture(scope="module")
def long_ledger(tmp_path_factory):
    generate_ledger(path := tmp_path_factory.mktemp("long") / "ledger.db", 60_000)
    return path


@contextmanager
def start_report(ledger, folder, *flags):
    """Starts the command as a shell would, in a process group of its own. `folder` is its TMPDIR."""
    command = [*COMMAND, "report", f"--ledger={ledger}", f"--month={MONTH}", "--format=csv", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = clean_environment({"TMPDIR": str(folder)})
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    """Returns the exit status and standard error. The pipes close only when every child has ended too."""
    _, errors = process.communicate(timeout=60)
    return process.returncode, errors


MOMENTS = {
    "starting": lambda process, folder: list_workers(process),
    "pricing": lambda process, folder: any(folder.glob("*/*.jsonl")),
    "printing": lambda process, folder: process.stdout.readline(),
}


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.killpg, signal.SIGTERM),
        (os.kill, signal.SIGHUP),
    ],
    ids=["Ctrl-C", "kill", "systemd", "hang-up"],
)
def test_a_signal_ends_every_process_and_leaves_no_file(long_ledger, tmp_path, moment, send, number):
    with start_report(long_ledger, tmp_path, "--processes=2", "--by=request") as process:
        wait_until(lambda: MOMENTS[moment](process, tmp_path), 60)
        send(process.pid, number)
        assert finish(process) == (130, "usage-gateway: interrupted\n")
    assert not os.listdir(tmp_path)


def test_ctrl_c_leaves_no_part_of_the_line_items(long_ledger, tmp_path):
    with start_report(long_ledger, tmp_path, f"--line-items={tmp_path}/items.csv") as process:
        wait_until(lambda: any(tmp_path.glob(".items.csv*/*")), 60)
        os.killpg(process.pid, signal.SIGINT)
        assert finish(process) == (130, "usage-gateway: interrupted\n")
    assert not os.listdir(tmp_path)


def test_a_killed_child_is_explained(long_ledger, tmp_path):
    with start_report(long_ledger, tmp_path, "--processes=2") as process:
        wait_until(lambda: MOMENTS["pricing"](process, tmp_path), 60)
        list_workers(process)[0].kill()
        status, errors = finish(process)
    assert (status, errors.count("\n"), os.listdir(tmp_path)) == (2, 1, [])
    assert "try --processes 1" in errors


def test_the_children_end_with_a_parent_that_is_killed(long_ledger, tmp_path):
    with start_report(long_ledger, tmp_path, "--processes=2") as process:
        wait_until(lambda: MOMENTS["pricing"](process, tmp_path), 60)
        children = list_workers(process)
        process.kill()
        finish(process)
    assert children
    wait_until(lambda: all(map(has_ended, children)))


@pytest.mark.parametrize("processes", [1, 2])
def test_a_full_temporary_folder_is_explained_and_left_empty(long_ledger, disk, processes):
    (disk.folder / "filler").write_bytes(bytes(28 * 2**20))
    with start_report(long_ledger, disk.folder, f"--processes={processes}") as process:
        status, errors = finish(process)
    assert (status, errors.count("\n"), os.listdir(disk.folder)) == (2, 1, ["filler"])
    assert "(No space left on device); free some room, or set TMPDIR" in errors


@pytest.mark.parametrize("name", ["items.csv", "items.parquet"])
def test_line_items_that_do_not_fit_leave_the_earlier_file(long_ledger, tmp_path, disk, name):
    (path := disk.folder / name).write_bytes(earlier := bytes(31 * 2**20))
    with start_report(long_ledger, tmp_path, f"--line-items={path}") as process:
        assert finish(process) == (2, f"usage-gateway: can't write {path}: No space left on device\n")
    assert (os.listdir(disk.folder), os.listdir(tmp_path), path.read_bytes() == earlier) == (
        [name],
        ["disk"],
        True,
    )
