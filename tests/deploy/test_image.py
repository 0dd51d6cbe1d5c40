"""Tests the real image. Needs root."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import httpx
import pytest

from tests.support import wire
from tests.support.installs import find_tool
from tests.support.process import wait_until
from usage_gateway.wire.background import run_app

from .image import CHROOT, CONTAINER, DEBIAN, PYTHON, USER_ID, Image
from .tools import DEPLOY, ROOT, STATE, run, tool
from .traffic import REPORT, ask, count_requests, is_up, read_dashboard

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    assert os.geteuid() == 0, "debootstrap and buildah's chroot isolation need root"
    image = Image(tmp_path_factory.mktemp("image"))
    try:
        image.build()
        yield image
    finally:
        run(*image.buildah, "rm", "--all")
        run(*image.buildah, "rmi", "--all")


def test_hadolint_finds_nothing():
    run(tool("hadolint"), "--failure-threshold", "style", ROOT / "Dockerfile")


def test_the_tested_python_is_that_of_the_default_base(image):
    program = "import sys; print(*sys.version_info[:2], sep='.')"
    version = run(*image.command("/opt/venv/bin/python", "-c", program)).strip()
    assert f"ARG BASE_IMAGE=python:{version}-slim-{DEBIAN}\n" in (ROOT / "Dockerfile").read_text()


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_locked_package_has_a_wheel_since_the_base_has_no_compiler(machine, tmp_path):
    flags = ["--python", sys.executable, "--python-version", PYTHON, "--target", tmp_path]
    flags += ["--python-platform", f"{machine}-manylinux_2_36", "--only-binary", ":all:", "--require-hashes"]
    run(find_tool("uv"), "pip", "install", *flags, "-r", DEPLOY / "requirements.txt")
    assert list(tmp_path.glob(f"uvloop/loop.cpython-{PYTHON.replace('.', '')}-{machine}-*.so"))


def test_it_marks_a_response_as_an_unprivileged_user(image, simulator, upstream):
    image.write_shapes(wire.both_modes(upstream))
    with image.serve(upstream) as (port, gateway, _):
        usage = ask(f"http://127.0.0.1:{port}")
        assert gateway.cmdline()[-2:] == ["/opt/venv/bin/usage-gateway", "serve"]
        assert set(gateway.uids()) == set(gateway.gids()) == {USER_ID}
    assert usage[wire.MARKER_KEY] == wire.MARKER
    assert wire.counts(usage) == simulator.last_truth
    assert usage[wire.CREATION] == 5000


def test_its_user_can_write_only_to_its_volume(image):
    find = "find / -xdev ( -path /dev -o -path /proc -o -path /sys -o -type d ! -readable ) -prune -o"
    writable = run(*image.command(*find.split(), "!", "-type", "l", "-writable", "-print")).split()
    assert [path for path in writable if not path.startswith(STATE)] == []
    assert list(image.config["Volumes"]) == [STATE]


@pytest.mark.parametrize("create", [Image.create_volume, Image.create_claim])
def test_a_replaced_container_keeps_its_rows(image, upstream, create, monkeypatch):
    volume = create(image, create.__name__)
    monkeypatch.setattr(image, "volume", volume)
    image.write_shapes([])

    with image.serve(upstream) as (port, *_):  # it ends in SIGKILL
        ask(f"http://127.0.0.1:{port}")
    image.create_container()
    with image.serve(upstream) as (port, *_):
        ask(f"http://127.0.0.1:{port}")
        assert count_requests(run(*image.command("usage-gateway", *REPORT))) == 2
    assert (volume / "ledger.db").stat().st_mode & 0o077 == 0


def test_with_a_key_it_measures_by_itself_and_keeps_the_shapes(image, upstream, monkeypatch):
    monkeypatch.setattr(image, "volume", image.create_volume("learnt"))
    with image.serve(upstream, UGW_SHAPES="", UGW_MEASURE_KEY="unchecked") as (port, *_):
        wait_until(lambda: wire.MARKER_KEY in ask(f"http://127.0.0.1:{port}"), 60)
    with image.serve(upstream, UGW_SHAPES="") as (port, *_):
        assert wire.MARKER_KEY in ask(f"http://127.0.0.1:{port}")


def test_it_has_what_postgresql_and_the_reports_page_need(image, postgres, upstream):
    image.write_shapes([])
    url = postgres.create_database()
    with image.serve(upstream, UGW_LEDGER=url) as (port, gateway, runner):
        ask(f"http://127.0.0.1:{port}", model="house-model")
        gateway.terminate()
        runner.wait(20)
    flags = ["--since", "2020-01-01", "--timezone", "Europe/Berlin", "--format", "html"]
    page = run(*image.command("usage-gateway", "report", *flags, UGW_LEDGER=url))
    assert "<style" in page and "house-model" in page


def test_the_dashboard_and_the_months_papers_need_only_the_volume(image, upstream, monkeypatch):
    volume = image.create_volume("billing")
    monkeypatch.setattr(image, "volume", volume)
    with image.serve(upstream, UGW_SHAPES="") as (gateway_port, *_):
        ask(f"http://127.0.0.1:{gateway_port}", model="house-model")
        with image.serve_dashboard() as (port, *_):  # it ends in SIGKILL, and leaves its temporary files
            assert count_requests(read_dashboard(port)) == 1
        with image.serve_dashboard() as (port, dashboard, runner):
            page = read_dashboard(port, "table?since=2020-01-01&by=model")
            assert "<style" in page and "house-model" in page
            assert image.check_health(port) == 0
            dashboard.terminate()
            assert runner.wait(20) == 0
    assert [path.name for path in volume.iterdir() if not path.name.startswith("ledger.db")] == []

    flags = ["--since", "2020-01-01", "--line-items", f"{STATE}/items.csv"]
    run(*image.command("usage-gateway", "close", f"{STATE}/papers", *flags))
    assert "house-model" in (volume / "items.csv").read_text()
    assert {"chargeback.csv", "line-items.parquet"} < {path.name for path in (volume / "papers").iterdir()}


def test_sqlite_finds_a_place_for_a_large_sort(image):
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 20000)"
    query = f"{numbers} SELECT count(*) FROM (SELECT 1 FROM n GROUP BY randomblob(1000))"
    program = f"import apsw; print(*apsw.Connection(':memory:').execute({query!r}).fetchone())"
    assert run(*image.command("python3", "-c", program)) == "20000\n"


def test_measure_runs_as_the_owner_of_the_shapes_folder(image, upstream):
    """Compose runs it with --user, and that user has no home and can't enter the ledger's folder."""
    folder = image.folder / "own"
    run("install", "-d", "-o", "1000", folder)
    flags = ["--user", "1000", "-v", f"{folder}:/etc/usage-gateway"]
    flags += ["--env", f"UGW_UPSTREAM={upstream}", "--env", "UGW_SHAPES=/etc/usage-gateway/shapes.json"]
    run(*image.buildah, "run", *CHROOT, *flags, CONTAINER, "--", "usage-gateway", "measure", "--model", "m")
    written = (folder / "shapes.json").stat()
    assert (written.st_uid, written.st_mode & 0o004) == (1000, 0o004)


def test_the_health_check_passes_only_while_it_serves(image, upstream):
    image.write_shapes([])
    with image.serve(upstream) as (port, gateway, runner):
        assert image.check_health(port) == 0
        gateway.terminate()
        runner.wait(20)
    assert image.check_health(port) == 1


def test_it_takes_up_a_replaced_file_from_the_mounted_folder(image, upstream):
    image.write_shapes([])
    with image.serve(upstream) as (port, *_):
        assert wire.MARKER_KEY not in ask(f"http://127.0.0.1:{port}")
        image.write_shapes(wire.both_modes(upstream))
        wait_until(lambda: wire.MARKER_KEY in ask(f"http://127.0.0.1:{port}"))


def test_sigterm_lets_an_open_stream_finish_and_logs_it(image):
    released = threading.Event()

    async def hold_stream(scope, receive, send):
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        start = wire.start(wire.usage("19357/19349/-"))
        await send({"type": "http.response.body", "body": start, "more_body": True})
        await asyncio.to_thread(released.wait, 30)
        await send({"type": "http.response.body", "body": wire.delta({wire.OUTPUT: 2}) + wire.STOP})

    with run_app(hold_stream) as upstream:
        image.write_shapes(wire.both_modes(upstream))
        with image.serve(upstream) as (port, gateway, runner):
            url = f"http://127.0.0.1:{port}/v1/messages"
            with httpx.stream("POST", url, json=wire.request(stream=True)) as response:
                chunks = response.iter_bytes()
                body = next(chunks)
                gateway.terminate()
                wait_until(lambda: not is_up(port))
                with pytest.raises(subprocess.TimeoutExpired):
                    runner.wait(2)
                released.set()
                body += b"".join(chunks)
            log, _ = runner.communicate(timeout=20)

    assert runner.returncode == 0
    assert body.endswith(wire.STOP)
    assert wire.counts(wire.merge(body)) == (8, 19349, 0, 2)
    line = json.loads(log)
    assert (line["outcome"], line["complete"]) == ("normalized", True)


def test_nothing_of_the_build_stays_in_it(image):
    assert not (image.files / "src").exists()
    assert not (image.files / "opt/venv/bin/pip").exists()
    for mounted in (image.files / "etc/pip.conf", image.files / "run/ca.crt"):
        assert not mounted.exists() or mounted.read_bytes() == b""
    names = {variable.partition("=")[0] for variable in image.config["Env"]}
    assert names == {"PATH", "UGW_HOST", "UGW_DASHBOARD_HOST", "XDG_STATE_HOME", "TMPDIR"}
