"""Fuzzes the framer and the filters: uv run --with atheris python -m tests.fuzz -max_total_time=300"""

import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["usage_gateway.usage"]):
    from tests.fuzz.oracle import check
    from tests.fuzz.seeds import PARTS, SEEDS


def mutate(data, max_size, seed):
    """Byte changes rarely keep JSON valid, so half of the changes move whole events and tokens."""
    chance = random.Random(seed)
    if chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    boundaries = [index + 1 for index, byte in enumerate(data) if byte in b"\r\n,:{" and index > 2] or [
        len(data)
    ]
    start, end = sorted(chance.choices(boundaries, k=2))
    part = chance.choice([*PARTS, b"", data[start:end] * 2, json.dumps(chance.randrange(99)).encode() + b","])
    return (data[:start] + part + data[chance.choice([start, end]) :])[:max_size]


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], "-max_len=2048", *sys.argv[1:], corpus], check, custom_mutator=mutate)
    atheris.Fuzz()
