"""Asks the models of `example.py`, with the argument as a cached prefix, and prints their answers."""

import json
import sys

from example import claude, gpt


def ask(model, is_stream):
    prefix = {"type": "text", "text": f"{is_stream} {sys.argv[1]}", "cache_control": {"type": "ephemeral"}}
    messages = [{"role": "system", "content": [prefix]}, {"role": "user", "content": "How often?"}]
    return "".join(part.text for part in (model.stream(messages) if is_stream else [model.invoke(messages)]))


modes = (False, False, True, True)
print(json.dumps([ask(model, is_stream) for model in (claude, gpt) for is_stream in modes]))
