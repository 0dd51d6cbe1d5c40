"""Stops the clock that reports and `shapes` read."""

from datetime import datetime
from types import SimpleNamespace
from unittest import mock

from usage_gateway.config import questions
from usage_gateway.records import clock
from usage_gateway.reports import period
from usage_gateway.reports.formats import templates
from usage_gateway.reports.reconcile import build, files


def stop_clock(monkeypatch, text):
    moment = datetime.fromisoformat(text)
    stopped = mock.Mock(wraps=datetime, now=moment.astimezone)
    for module in (questions, period, templates, build, files):
        monkeypatch.setattr(module, "datetime", stopped)
    monkeypatch.setattr(clock, "time", SimpleNamespace(time_ns=lambda: clock.to_microseconds(moment) * 1000))
