"""Sends each request in the file named by the argument, and prints the counts that pydantic-ai shows."""

import asyncio
import json
import sys
from pathlib import Path

from example import claude
from pydantic_ai import Agent, CachePoint
from pydantic_ai.models.anthropic import AnthropicModel


async def count(request):
    model = AnthropicModel(request["model"], provider=claude.provider)
    agent = Agent(model, model_settings={"max_tokens": request["max_tokens"]})
    prompt = [part for block in request["system"] for part in (block["text"], CachePoint())]
    prompt.append(request["messages"][0]["content"])
    if request["stream"]:
        async with agent.run_stream(prompt) as result:
            await result.get_output()
    else:
        result = await agent.run(prompt)
    usage = result.usage
    return [usage.input_tokens, usage.cache_write_tokens, usage.cache_read_tokens, usage.output_tokens]


async def count_all(requests):
    return [await count(request) for request in requests]


print(json.dumps(asyncio.run(count_all(json.loads(Path(sys.argv[1]).read_text())))))
