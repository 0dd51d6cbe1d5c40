"""The shapes in force for one upstream, and which of them a response falls under."""

from collections.abc import Callable, Sequence

from .buckets import CREATION, INPUT, KNOWN_KEYS, OUTPUT, READ
from .outcomes import Match, Outcome, Rule, Verdict
from .request import Requested
from .shapes import Case, Evidence, Mode, Shape

# The figures are claude-haiku-4-5's, from traffic recorded by the crmne/ruby_llm project (MIT).
# Only the upstream and the treatment are used: this shape covers every request.
ANTHROPIC = Shape(
    upstream="https://api.anthropic.com",
    model="claude-haiku-4-5",
    mode="json",
    thinking=False,
    cache_creation="excluded",
    cache_read="excluded",
    evidence=[
        Evidence(probe="cold", prompt_tokens=7361, usage={INPUT: 10, CREATION: 7351, READ: 0, OUTPUT: 4}),
        Evidence(probe="warm", prompt_tokens=7361, usage={INPUT: 10, CREATION: 0, READ: 7351, OUTPUT: 4}),
    ],
)


class Catalog:
    def __init__(self, upstream: str | None, shapes: Sequence[Shape] = ()) -> None:
        self.built_in = None
        if upstream == ANTHROPIC.upstream:
            self.built_in = Rule("the built-in Anthropic shape", ANTHROPIC.treatment)
        self.rules: dict[Case, list[Rule]] = {}
        self.other_upstreams = sorted({shape.upstream for shape in shapes} - {upstream})
        for shape in shapes:
            if shape.upstream == upstream:
                allowed_keys = KNOWN_KEYS.union(shape.extra_keys)
                rule = Rule(_name(shape), shape.treatment, allowed_keys, shape.pins)
                self.rules.setdefault(shape.case, []).append(rule)

    def in_force(self) -> list[Rule]:
        from_file = [rule for rules in self.rules.values() for rule in rules]
        return [*from_file, self.built_in] if self.built_in else from_file

    def match(self, requested: Requested, mode: Mode, get_header: Callable[[str], str | None]) -> Match:
        if requested.model is None:
            # With shapes in the file, one of them may be this request's, and only it would count.
            if self.built_in and not self.rules:
                return self.built_in
            return Verdict(Outcome.NO_SHAPE, "the request's model could not be read")
        case = Case(requested.model, mode, requested.thinking)
        rules = self.rules.get(case)
        if not rules:
            return self.built_in or Verdict(Outcome.NO_SHAPE, f"nothing is measured for {case}")
        for rule in rules:
            if not _find_changes(rule, get_header):
                return rule
        fewest_changes = min((_find_changes(rule, get_header) for rule in rules), key=len)
        return Verdict(Outcome.UPSTREAM_CHANGED, "; ".join(fewest_changes))


def _find_changes(rule: Rule, get_header: Callable[[str], str | None]) -> list[str]:
    return [
        f"{name} is {sent or 'absent'}, measured as {measured or 'absent'}"
        for name, measured in rule.pins.items()
        if (sent := get_header(name)) != measured
    ]


def _name(shape: Shape) -> str:
    # Enough of each pin to tell a group's deployments apart.
    pins = "".join(f" [{repr(value[:12])[1:-1]}]" for value in shape.headers.values())
    return f"{shape.case}{pins}"
