"""Traits are features of a response's body that change when an upstream takes another route."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ..usage.buckets import Usage, has_prompt
from ..usage.verdicts import Reported
from .model import Traits

Value = TypeVar("Value")

# A UUID's first group can be all letters by chance.
_match_id_form = re.compile(r"(?![a-f]{8}-)[a-z]{3,16}[_-]").match


def find_common_traits(responses: Sequence[Reported]) -> Traits:
    """Return the traits that all these responses share."""
    starts = [one.start_usage for one in responses if one.start_usage is not None]
    traits = {
        "model": _find_only(one.model for one in responses),
        "id_form": _find_only(read_id_form(one.id) for one in responses),
        "usage_keys": _find_common_keys([one.usage or {} for one in responses]),
        "start_keys": _find_common_keys(starts),
        "start_has_counts": _find_only(map(has_prompt, starts)),
    }
    return Traits.model_validate({name: value for name, value in traits.items() if value not in (None, [])})


def list_differences(traits: Traits, reported: Reported, *, heeds_model: bool = True) -> list[str]:
    """Return a phrase for each way in which a response differs from the traits.

    A stream's usage keys are compared only at its end.
    """
    differences = []
    if heeds_model and traits.model is not None and reported.model != traits.model:
        differences.append(f"model is {reported.model!r:.80}, measured as {traits.model!r}")
    if traits.id_form is not None:
        form = read_id_form(reported.id)
        if form != traits.id_form:
            differences.append(f"id starts with {form!r}, measured as {traits.id_form!r}")
    if (start := reported.start_usage) is not None:
        has_counts = has_prompt(start)
        if traits.start_has_counts not in (None, has_counts):
            verb = "has" if has_counts else "lacks"
            differences.append(f"message_start {verb} counts, unlike when measured")
        differences += [f"message_start lacks {key}" for key in traits.start_keys if start.get(key) is None]
    if reported.is_final:
        usage = reported.usage or {}
        differences += [f"usage lacks {key}" for key in traits.usage_keys if usage.get(key) is None]
    return differences


def read_id_form(response_id: str | None) -> str:
    """Return the id's fixed prefix, such as `msg_`, or "" if it has none."""
    found = _match_id_form(response_id or "")
    return found[0] if found else ""


def _find_only(values: Iterable[Value]) -> Value | None:
    """Return the value if all are the same, and otherwise None."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _find_common_keys(usages: Sequence[Usage]) -> list[str]:
    """Return the keys that have a value in every usage, sorted."""
    if not usages:
        return []
    return sorted(key for key in usages[0] if all(usage.get(key) is not None for usage in usages))
