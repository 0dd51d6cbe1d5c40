"""Mixed load whose truth is known. Each request has a number, which is its tenant and sets its counts."""

import http.client
import json
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import httpx

from tests.support import wire
from tests.support.process import serve, wait_until

CLIENTS = 8
KINDS = [
    ("/v1/messages", False),
    ("/v1/messages", True),
    ("/v1/chat/completions", False),
    ("/v1/responses", True),
]


def get_truth(number):
    # Fresh input stays below the read bucket, or the gateway would suspect that reads are now folded.
    return number % 1000 + 1, 200, 3000, number % 50 + 2


def build_answer(number):
    """The pieces of the body."""
    fresh, written, read, output = truth = get_truth(number)
    prompt = fresh + written + read
    details = {"cached_tokens": read, "cache_write_tokens": written}
    folded = wire.fold(truth, "folded", "excluded")
    match KINDS[number % len(KINDS)]:
        case "/v1/messages", False:
            return [json.dumps(wire.message(folded)).encode()]
        case "/v1/messages", True:
            return [wire.start(folded | {wire.OUTPUT: 1}), wire.text("Hi"), wire.delta(folded), wire.STOP]
        case "/v1/chat/completions", _:
            usage = {"prompt_tokens": prompt, "completion_tokens": output, "prompt_tokens_details": details}
            return [json.dumps({"choices": [], "usage": usage}).encode()]
    usage = {"input_tokens": prompt, "output_tokens": output, "input_tokens_details": details}
    response = {"id": f"resp_{number}", "status": "completed", "usage": usage}
    return [wire.event("response.output_text.delta"), wire.event("response.completed", response=response)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        number = int(self.headers["x-number"])
        self.server.seen.append(number)
        self.rfile.read(int(self.headers["content-length"]))
        self.server.answering.wait()
        pieces = build_answer(number)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if len(pieces) > 1 else "application/json")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        # The body ends late, so that a client can have its answer while the request is still open.
        for piece in (*pieces, b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            time.sleep(0.003)

    def log_message(self, *_):
        pass


class Traffic(ThreadingHTTPServer):
    """The upstream, and the clients."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.received = []
        self.refused = []
        self._numbers = count()
        self.answering = threading.Event()
        self.answering.set()

    def handle_error(self, *_):
        """Gateways are killed in the middle of requests."""

    def serve(self, ledger, *more, **options):
        flags = ["--upstream", self.url, "--tenant-header", "x-number", "--metrics-port", 0]
        return serve(*flags, *more, "--ledger", ledger, shapes=wire.both_modes(self.url), **options)

    def send(self, gateway):
        number = next(self._numbers)
        path, is_stream = KINDS[number % len(KINDS)]
        connection = http.client.HTTPConnection(*gateway.address, timeout=30)
        body = b""
        has_ended = False
        with suppress(OSError, http.client.HTTPException):
            connection.request("POST", path, json.dumps(wire.request(is_stream)), {"x-number": number})
            response = connection.getresponse()
            if response.status != 200:
                self.refused.append(number)
            while piece := response.read1():
                body += piece
            has_ended = True
        connection.close()
        # Clients take a stream as whole at its last event, and JSON at the end of the body.
        last_words = b"message_stop" if path == "/v1/messages" and is_stream else b'"usage"'
        if last_words in body and (is_stream or has_ended):
            self.received.append(number)

    @contextmanager
    def load(self, *gateways):
        stopping = threading.Event()

        def run(gateway):
            while not stopping.wait(0.001):
                self.send(gateway)

        threads = [threading.Thread(target=run, args=[gateways[n % len(gateways)]]) for n in range(CLIENTS)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopping.set()
            for thread in threads:
                thread.join()

    @contextmanager
    def hold_open(self, gateway, requests):
        """Hold requests open at the upstream, which answers them when the block ends."""
        goal = len(self.seen) + requests
        self.answering.clear()
        with ThreadPoolExecutor(requests) as pool:
            try:
                pool.map(self.send, [gateway] * requests)
                wait_until(lambda: len(self.seen) == goal)
                yield
            finally:
                self.answering.set()

    def wait_for_answers(self, more):
        goal = len(self.received) + more
        wait_until(lambda: len(self.received) >= goal, seconds=60)

    def check(self, records):
        """Every request that the upstream saw has one row, and every answer received has its true charges."""
        rows = Counter(int(record["tenant"]) for record in records)
        assert [number for number in self.seen if rows[number] != 1] == []
        assert set(self.refused).isdisjoint(self.seen)
        received = set(self.received)
        seen = set(self.seen)
        for record in records:
            number = int(record["tenant"])
            charges = [wire.counts(one) for one in record["charges"]]
            if number in received or record["certainty"] == "exact":
                assert charges == [get_truth(number)], record
            if number in received:
                assert record["certainty"] == "exact", record
            assert record["certainty"] != "free" or number not in seen, record


def is_ready(gateway):
    return httpx.get(f"{gateway.url}/readyz").status_code == 200


def read_metric(gateway, name):
    return float(re.search(rf"^\w+_ledger_{name} (\S+)", httpx.get(gateway.metrics_url).text, re.M)[1])


def stop(gateway):
    gateway.process.terminate()
    assert gateway.process.wait(30) == 0
    assert "Traceback" not in gateway.stderr
