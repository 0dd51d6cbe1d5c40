"""What the operator is told of an attempt."""

import re
import shlex
from collections.abc import Iterator

from ..ledger.routes import Hold
from ..shapes.model import Route
from .attempt import Attempt
from .knowledge import format_time

_FINDINGS = {"same": "it counts as before", "absent": "one of its shapes no longer answers"}
_WORD_ADVICE = re.compile(r"add (--no-cache(?:-writes)?)")


def describe_attempt(attempt: Attempt, *, is_asked: bool = False) -> Iterator[str]:
    """A gateway says each thing once. Whoever has asked for the attempt is told all of it."""
    route, lesson = attempt.need.route, attempt.lesson
    for shape, finding in attempt.findings:
        if finding.status == "differs":
            yield f"withdrew the shape of {shape.route}, which failed its daily check: {finding.reason}"
        elif is_asked:
            yield f"checked {route}: {_FINDINGS[finding.status]}"
    for change in lesson.changes:
        yield f"measured {route}: shape {change.kind}: {change.detail}"
    if attempt.results and not attempt.has_failed and not lesson.changes:
        yield f"measured {route}: it counts as before"
    if lesson.hold and (lesson.is_news or is_asked) and lesson.hold.cause != "no_effect":
        yield f"{route} {describe_hold(route, lesson.hold)}"


def describe_hold(route: Route, hold: Hold) -> str:
    command = shlex.join(["usage-gateway", "shapes", f"--model={route.model}"])
    why = _WORD_ADVICE.sub(lambda found: f"run `{command} {found[1]}`", hold.why)
    if hold.cause == "unmeasurable":
        until = f"until {format_time(hold.until_us)}, or until its pins or traits change"
        advice = "" if "To mend it" in why else ". docs/measuring.md explains each reason"
        return f"can't be measured, and is left alone {until}: {why}{advice}"
    return f"could not be measured, and is tried again from {format_time(hold.until_us)}: {why}"
