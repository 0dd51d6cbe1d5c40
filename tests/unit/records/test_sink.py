import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from usage_gateway.records.sink import LineSink

LINES = [b"%099d\n" % number for number in range(5000)]


@pytest.mark.parametrize("is_blocking", [True, False])
def test_a_stalled_reader_costs_only_the_lines_that_are_counted(is_blocking):
    source, destination = os.pipe()
    os.set_blocking(destination, is_blocking)
    sink = LineSink(destination, limit=100_000)
    for line in LINES:
        sink.write(line)
    with open(source, "rb") as pipe, ThreadPoolExecutor() as pool:
        reading = pool.submit(pipe.readlines)
        sink.close()
        os.close(destination)
        written = reading.result()
    assert sink.dropped > 0
    assert len(written) + sink.dropped == len(LINES)
    assert written == sorted(set(written) & set(LINES))


def test_a_reader_that_never_returns_does_not_hold_up_the_exit():
    source, destination = os.pipe()
    sink = LineSink(destination)
    for line in LINES:
        sink.write(line)
    sink.close(timeout=0.1)
    assert 0 < sink.dropped <= len(LINES)
    os.close(source)


def test_a_closed_pipe_counts_as_dropped():
    source, destination = os.pipe()
    os.close(source)
    sink = LineSink(destination)
    sink.write(LINES[0])
    sink.close()
    os.close(destination)
    assert sink.dropped == 1


def test_a_line_that_a_full_disk_cuts_is_taken_back(tmp_path, monkeypatch):
    def write_until_full(descriptor, data, write=os.write):
        if not (room := 250 - os.fstat(descriptor).st_size):
            raise OSError("No space left on device")
        return write(descriptor, data[:room])

    with (tmp_path / "log").open("ab") as file, monkeypatch.context() as patch:
        patch.setattr(os, "write", write_until_full)
        sink = LineSink(file.fileno())
        for line in LINES[:5]:
            sink.write(line)
        sink.close()
    assert ((tmp_path / "log").read_bytes(), sink.dropped) == (b"".join(LINES[:2]), 3)


@pytest.mark.slow
def test_processes_that_share_a_slow_reader_take_turns_and_drop_nothing():
    script = """if True:
        from usage_gateway.records.sink import LineSink
        sink = LineSink(1)
        for _ in range(10_000):
            sink.write(b"x" * 199 + b"\\n")
        sink.close(2)
    """
    source, destination = os.pipe()
    writers = [subprocess.Popen([sys.executable, "-c", script], stdout=destination) for _ in range(2)]
    os.close(destination)
    size = 0
    with open(source, "rb") as pipe:
        while data := pipe.read(8192):  # each writer's lines take over four seconds
            size += len(data)
            time.sleep(0.02)
    assert ([writer.wait() for writer in writers], size) == ([0, 0], 2 * 10_000 * 200)
