"""What `serve` says at start and after a reload."""

import shlex

from .settings import Settings
from .usage.catalog import Catalog
from .usage.urls import clean_root_url


def describe_upstreams(settings: Settings) -> list[str]:
    lines = [
        f"Anthropic API -> {settings.anthropic_url or 'no upstream (404); see --anthropic-upstream'}",
        f"OpenAI API -> {settings.openai_url or 'no upstream (404); see --openai-upstream'}",
    ]
    if (url := settings.anthropic_upstream) and url != clean_root_url(url):
        lines.append(f"Messages will go to {url}/v1/messages; --anthropic-upstream normally has no /v1")
    if (url := settings.openai_upstream) and url.count("/") == 2:
        lines.append(f"Chat will go to {url}/chat/completions; --openai-upstream normally ends in /v1")
    return lines


def describe_shapes(settings: Settings, catalog: Catalog) -> list[str]:
    lines = [f"shape: {rule.name}: {rule.treatment}" for rule in catalog.in_force()]
    if lines or not settings.anthropic_url:
        return lines
    where = f" in {settings.shapes}" if settings.shapes else ""
    file = str(settings.shapes or "shapes.json")
    command = [
        "usage-gateway",
        "measure",
        "--upstream",
        settings.anthropic_url,
        "--model",
        "MODEL",
        "--shapes",
        file,
    ]
    return [
        f"no shape{where} applies to {settings.anthropic_url}, so every response will pass unmarked",
        *(f"the file has shapes for {url}, which is not the same URL" for url in catalog.other_upstreams),
        f"to measure it: {shlex.join(command)}",
        "then send this process SIGHUP" if settings.shapes else f"then start again with --shapes {file}",
    ]
