"""Sends each request in the file named by the argument, and prints the counts that LangChain shows."""

import json
import operator
import sys
from functools import reduce
from pathlib import Path

from langchain_anthropic import ChatAnthropic


def count(request):
    model = ChatAnthropic(model=request["model"], max_tokens=request["max_tokens"], max_retries=0)
    messages = [{"role": "system", "content": request["system"]}, *request["messages"]]
    answer = reduce(operator.add, model.stream(messages)) if request["stream"] else model.invoke(messages)
    usage, details = answer.usage_metadata, answer.usage_metadata["input_token_details"]
    # It gives writes either by their lifetime or as one count.
    writes = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    written = sum(details.get(key) or 0 for key in writes)
    return [usage["input_tokens"], written, details.get("cache_read", 0), usage["output_tokens"]]


print(json.dumps([count(request) for request in json.loads(Path(sys.argv[1]).read_text())]))
