"""A mock of Anthropic and OpenAI that keeps the true bill, from its own copy of their price pages.

Each prompt says `LABEL name`, and the bill has a line for each name.
"""

import json
import re
import secrets
from collections import Counter
from decimal import Decimal

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .backend import Backend, Counts

# Dollars for a million tokens: fresh input, 5-minute writes, reads and output.
RATES = {
    "claude-sonnet-4-6": "3 3.75 0.3 15",
    "claude-opus-4-8": "5 6.25 0.5 25",
    "claude-opus-4-7": "5 6.25 0.5 25",
    "claude-haiku-4-5": "1 1.25 0.1 5",
    "gpt-5.4": "2.5 2.5 0.25 15",
    "gpt-5.2": "1.75 1.75 0.175 14",
    "gpt-5-mini": "0.25 0.25 0.025 2",
    "text-embedding-3-large": "0.13 0 0 0",
}
FACTORS = {"flex": Decimal("0.5"), "batch": Decimal("0.5"), "priority": 2, "fast": 2}
SEARCH, SEARCHES, COMPACTION = Decimal("0.01"), 2, Counts(9000, 0, 0, 400)


class Vendor(Backend):
    def __init__(self):
        super().__init__()
        self.bill, self._files = Counter(), {}

    async def __call__(self, scope, receive, send):
        path, request = scope["path"], Request(scope, receive)
        if path.endswith("/embeddings"):
            response = self._embed(await request.json())
        elif "/batches" in path or "/files" in path:
            response = await self._serve_batches(path, request)
        else:
            return await super().__call__(scope, receive, send)
        await response(scope, receive, send)

    def work(self, model, path, endpoint, request, fault=None, tier=None):
        text, self.has_writes = json.dumps(request), model.startswith("claude")
        searches = SEARCHES * ("web_search" in json.dumps(request.get("tools")))
        compaction = COMPACTION if "compact_2026" in text else None
        answer = super().work(model, path, endpoint, request, fault, searches=searches, compaction=compaction)
        rates = [*map(Decimal, RATES[model].split())]
        if '"ttl": "1h"' in text:
            rates[1] = 2 * rates[0]
        factor = FACTORS.get(tier or request.get("speed") or request.get("service_tier"), 1)
        if model == "gpt-5.4" and factor < 1:
            rates[2] = Decimal("0.26")  # its half-price reads are listed as $0.13
        counts = map(sum, zip(self.last_truth, compaction or (0, 0, 0, 0), strict=True))
        self._charge(text, factor * sum(map(Decimal.__mul__, rates, counts)) / 10**6 + searches * SEARCH)
        return answer

    def _charge(self, text, cost):
        self.bill[label[1] if (label := re.search(r"LABEL ([\w-]+)", text)) else "probes"] += cost

    def _embed(self, request):
        inputs = request["input"] if isinstance(request["input"], list) else [request["input"]]
        tokens = sum(len(text.split()) for text in inputs)
        self._charge(str(inputs), tokens * Decimal(RATES[request["model"]].split()[0]) / 10**6)
        data = [{"object": "embedding", "index": n, "embedding": [0.5]} for n in range(len(inputs))]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return JSONResponse({"object": "list", "model": request["model"], "data": data, "usage": usage})

    async def _serve_batches(self, path, request):
        name, parts = secrets.token_hex(12), path.split("/")
        if request.method == "GET":
            stored = self._files[parts[-2] if parts[-1] in ("results", "content") else parts[-1]]
            return (
                JSONResponse(stored)
                if isinstance(stored, dict)
                else Response(stored, media_type="application/binary")
            )
        if path.endswith("/files"):
            self._files[f"file-{name}"] = body = b"\n".join(
                re.findall(rb'\{"custom_id.*\}', await request.body())
            )
            file = {"id": f"file-{name}", "object": "file", "bytes": len(body), "created_at": 1}
            return JSONResponse(file | {"filename": "in.jsonl", "purpose": "batch", "status": "processed"})
        asked = await request.json()
        if "requests" in asked:
            self._files[f"msgbatch_{name}"] = "".join(map(self._run_message, asked["requests"]))
            return JSONResponse({"id": f"msgbatch_{name}", "type": "message_batch"})
        lines = self._files[asked["input_file_id"]].splitlines()
        self._files[f"file-{name}"] = "".join(self._run_completion(json.loads(line)) for line in lines)
        batch = asked | {"id": f"batch_{name}", "object": "batch", "created_at": 1, "status": "validating"}
        self._files[batch["id"]] = batch | {"status": "completed", "output_file_id": f"file-{name}"}
        return JSONResponse(batch)

    def _run_message(self, line):
        message, _ = self.work(line["params"]["model"], "batch", "/messages", line["params"], tier="batch")
        message["usage"]["service_tier"] = "batch"
        return (
            json.dumps({"custom_id": line["custom_id"], "result": {"type": "succeeded", "message": message}})
            + "\n"
        )

    def _run_completion(self, line):
        body, _ = self.work(line["body"]["model"], "batch", "/completions", line["body"], tier="batch")
        result = {"id": secrets.token_hex(8), "custom_id": line["custom_id"], "error": None}
        return json.dumps(result | {"response": {"status_code": 200, "body": body}}) + "\n"
