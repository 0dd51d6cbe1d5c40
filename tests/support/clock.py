"""Stops the clock that reports read."""

from datetime import datetime
from types import SimpleNamespace

from usage_gateway.config import questions
from usage_gateway.reports import period
from usage_gateway.reports.formats import templates


def stop_clock(monkeypatch, text):
    stopped = SimpleNamespace(now=datetime.fromisoformat(text).astimezone, combine=datetime.combine)
    for module in (questions, period, templates):
        monkeypatch.setattr(module, "datetime", stopped)
