"""Holds one conversation for each API and each habit, under a tenant of that name, with no session."""

import json
import sys
from datetime import datetime

from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

URL = "http://127.0.0.1:8080"
TOOLS = [
    {"name": name, "description": f"Looks up a {name}.", "parameters": {"type": "object", "properties": {}}}
    for name in ("word", "price")
]


def connect(api, tenant):
    options = {"default_headers": {"x-tenant": tenant}}
    if api == "messages":
        return ChatAnthropic(model="claude-opus-4-8", base_url=URL, **options)
    model = "gpt-5" if api == "chat" else "gpt-6.3-astra"
    return ChatOpenAI(model=model, base_url=f"{URL}/v1", use_responses_api=api == "responses", **options)


def talk(api, habit):
    tenant, history = f"{api}-{habit}", []
    for turn in range(4):
        clock = f"It is {datetime.now()}. " if habit == "clock" else ""
        system = {"role": "system", "content": f"{clock}TENANT {tenant} " + "Count each token once. " * 1500}
        tools = TOOLS[::-1] if habit == "reordered" and turn % 2 else TOOLS
        question = {"type": "text", "text": f"Question {turn}: " + "how often? " * 300}
        is_marked = api == "messages" and habit != "unmarked"
        last = question | ({"cache_control": {"type": "ephemeral"}} if is_marked else {})
        messages = [system, *history, {"role": "user", "content": [last]}]
        answer = connect(api, tenant).bind_tools(tools).invoke(messages)
        history += [{"role": "user", "content": [question]}, answer]
    return answer.text


if __name__ == "__main__":
    print(json.dumps([talk(*name.split("-")) for name in sys.argv[1:]]))
