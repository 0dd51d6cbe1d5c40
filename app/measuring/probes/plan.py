"""Chooses a route's next probe from the answers so far. No I/O.

A balancer picks who answers, so a probe is repeated until the deployment that needs it gets it.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from ...usage.buckets import CREATION, INPUT
from . import prompts
from .answers import Cause, ChatAnswer, ProbeAnswer, ProbeFailure, Sample, Unusable, get_deployment_id
from .fit import (
    Ambiguous,
    Declaration,
    Doubled,
    Unmeasurable,
    find_treatment,
    grows_with_prompt,
    reads_prefix,
)
from .history import History, is_overflow, select
from .prompts import ADAPTIVE, BUDGETED, PLAIN, VARIANTS, Deployment, Name, Options, Probe, Prompt, Size

REQUEST_LIMIT = 300  # for each route, whatever the upstream does
TRIES_PER_DEPLOYMENT = 8
WAITS_FOR_CACHE = (0, 1, 2, 4)  # seconds before each repeat of a prefix, until it is read


def choose_probe(
    history: History, declared: Declaration, expected: Sequence[Deployment] = ()
) -> Probe | None:
    """None when the route is done. It looks for the `expected` deployments, also if they are silent."""
    if len(history.answers) >= REQUEST_LIMIT:
        return None
    if history.options is None:
        return _find_accepted_options(history, tries=2 * len(expected) if len(expected) > 1 else 1)
    for deployment in dict.fromkeys([*history.deployments, *expected]):
        plan = DeploymentPlan(history, deployment, declared, expected)
        if not plan.is_given_up() and (probe := plan.choose()):
            return replace(probe, target=deployment)
    return None


def _find_accepted_options(history: History, tries: int) -> Probe | None:
    for options in prompts.list_options(history.route):
        failures = [one for one in history.failures if one.probe.options == options]
        if len(failures) < tries:
            return _build_short("short", options)
        if failures[-1].cause is Cause.OTHER:
            return None
    # A spent budget is a 400 too. It is about thinking only if a request without it still works.
    needs_control = history.route.thinking and history.answers[-1].probe.name != "control"
    return _build_short("control", PLAIN) if needs_control else None


def _build_short(name: Name, options: Options, sentences: int = prompts.SHORT_SENTENCES) -> Probe:
    return Probe(name, Prompt(sentences), options, sentences * prompts.SENTENCE_WORDS)


class DeploymentPlan:
    """What one deployment still has to answer."""

    def __init__(
        self,
        history: History,
        deployment: Deployment,
        declared: Declaration,
        expected: Sequence[Deployment] = (),
    ) -> None:
        self._history, self._deployment, self._declared = history, deployment, declared
        self._options = history.options or PLAIN
        self._samples = history.list_samples(deployment)
        # An error doesn't say who sent it, so in a group it is only one more miss.
        is_group = len({*history.deployments, *expected}) > 1
        self._patience = TRIES_PER_DEPLOYMENT * len({*history.deployments, deployment}) if is_group else 1

    def is_given_up(self) -> bool:
        if self._deployment not in self._history.deployments:
            return len(self._history.answers) >= self._patience
        misses, others = 0, set()
        for one in reversed(self._history.answers):
            if isinstance(one, Sample | Unusable) and one.deployment == self._deployment:
                break
            if isinstance(one, ChatAnswer) and one.deployment_id != get_deployment_id(self._deployment):
                others.add(one.deployment_id)  # a member of the group that Messages has yet to show
            if one.probe.target == self._deployment and not self._is_progress(one):
                misses += 1
        return misses >= max(self._patience, TRIES_PER_DEPLOYMENT * (len(others) + 1) if others else 0)

    def choose(self) -> Probe | None:
        history, samples = self._history, self._samples
        if self._deployment in history.unusable or history.is_fallback(self._deployment):
            return None
        if not select(samples, "short"):
            return _build_short("short", self._options)
        if samples[0].may_be_fallback and self._serves_chat() and not self._list_chat_answers("origin"):
            return _build_short("origin", PLAIN)
        if not select(samples, "medium"):
            return _build_short("medium", self._options, prompts.MEDIUM_SENTENCES)
        size = history.choose_size(self._deployment)
        if not size or not grows_with_prompt(samples):
            return None  # the long probes would be money wasted
        return self._test_cache(size) or self._follow_up(size)

    def _test_cache(self, size: Size) -> Probe | None:
        colds = [one for one in select(self._samples, "cold") if one.probe.tokens == size.prefix]
        if not colds:
            return self._build_long("cold", size.prefix)
        cold = colds[0]
        warm = self._list_repeats(cold, "warm")
        # A read, or a prompt that shrank without one, shows that the cache has filled.
        has_filled = any(reads_prefix(one) or one.summed < cold.summed / 2 for one in warm)
        if not has_filled and len(warm) < len(WAITS_FOR_CACHE):
            return self._repeat(cold.probe, "warm", WAITS_FOR_CACHE[len(warm)])
        if not self._list_repeats(cold, "extended"):
            prompt = cold.probe.prompt.extend(self._count_sentences(size.extension))
            return Probe("extended", prompt, self._options, sum(size), is_repeat=True)
        return None

    def _follow_up(self, size: Size) -> Probe | None:
        """These probes are worth their price only if the ones before allow a shape."""
        written = [one.probe.tokens for one in self._list_written()]
        smallest = min([*written, size.prefix])
        probe = self._lower_thresholds(smallest) if written else self._ask_witness(size)
        probe = probe or self._try_variants(smallest)
        try:
            if probe:
                find_treatment(self._samples, self._declared)
        except Ambiguous:
            # A cache that works in blocks and writes short prompts too can fit two treatments by chance.
            left = prompts.TIEBREAK_SENTENCES[len(select(self._samples, "tiebreak")) :]
            return _build_short("tiebreak", self._options, left[0]) if left else None
        except Doubled:
            return None if select(self._samples, "odd") else _build_short("odd", self._options)
        except Unmeasurable:
            return None
        return probe

    def _lower_thresholds(self, smallest: int) -> Probe | None:
        """Serving doubts only requests as large as a probe that was written, so small ones are sought."""
        sent = {(one.probe.name, one.probe.tokens) for one in self._samples}
        for tokens in prompts.SMALL_TOKENS:
            if tokens < smallest and ("small", tokens) not in sent:
                return self._build_long("small", tokens)
        return None if ("plain", smallest) in sent else self._build_long("plain", smallest)

    def _ask_witness(self, size: Size) -> Probe | None:
        """Chat Completions may show a bucket that Messages hides, which the operator can't know."""
        if not self._serves_chat():
            return None
        if not (answers := self._list_chat_answers("witness")):
            return self._build_long("witness", size.prefix, PLAIN)
        needs_read = len(answers) == 1 and not any(one.cached for one in self._samples)
        return self._repeat(answers[0].probe, "witness", WAITS_FOR_CACHE[2]) if needs_read else None

    def _try_variants(self, tokens: int) -> Probe | None:
        """One shape covers tools and every kind of thinking, and a layer may route them apart."""
        variants: list[tuple[Name, Options]] = [("tools", self._options._replace(has_tool=True))]
        if self._options == BUDGETED:
            with_tool = ADAPTIVE._replace(has_tool=True)
            variants.append(("adaptive", with_tool))
            if not any(one.probe.options == with_tool for one in self._samples):
                variants.append(("adaptive", ADAPTIVE))
        return next(filter(None, (self._try_variant(*variant, tokens) for variant in variants)), None)

    def _try_variant(self, name: Name, options: Options, tokens: int) -> Probe | None:
        same = [one for one in self._samples if one.probe.options == options]
        if firsts := [one for one in same if not one.probe.is_repeat and one.probe.tokens >= tokens]:
            repeats = [one for one in self._list_repeats(firsts[0], name) if one.probe.options == options]
            awaits_read = any(map(reads_prefix, self._samples)) and not any(map(reads_prefix, repeats))
            if awaits_read and len(repeats) < len(WAITS_FOR_CACHE):
                return self._repeat(firsts[0].probe, name, WAITS_FOR_CACHE[len(repeats)])
            return None
        failures = (one for one in self._history.failures if one.cause is Cause.REJECTED)
        rejections = [one for one in failures if one.probe.options == options]
        if len(rejections) < self._patience:
            return self._build_long(name, tokens, options)
        # The rejection is about the variant only if a request without it still works.
        is_confirmed = self._history.has_answered_since(self._deployment, rejections[self._patience - 1])
        return None if is_confirmed else _build_short("control", self._options)

    def _is_progress(self, answer: ProbeAnswer) -> bool:
        """Whether an answer that is no sample of this deployment still changes what is sent next."""
        if isinstance(answer, ChatAnswer):
            return answer.deployment_id in (get_deployment_id(self._deployment), None)
        if not isinstance(answer, ProbeFailure):
            return False
        probe = answer.probe
        is_rejected_variant = (
            probe.name in VARIANTS and not probe.is_repeat and answer.cause is Cause.REJECTED
        )
        return is_rejected_variant or is_overflow(answer) or self._shows_no_chat(answer)

    def _serves_chat(self) -> bool:
        return not any(map(self._shows_no_chat, self._history.failures))

    def _shows_no_chat(self, failure: ProbeFailure) -> bool:
        # LiteLLM always serves Chat, so there an outage must not pass for a missing witness.
        is_final = failure.cause is Cause.REJECTED or not get_deployment_id(self._deployment)
        return failure.probe.name in prompts.ON_CHAT and is_final

    def _list_chat_answers(self, name: Name) -> list[ChatAnswer]:
        return [one for one in self._history.list_chat_answers(self._deployment) if one.probe.name == name]

    def _list_written(self) -> list[Sample]:
        prefixes = (*select(self._samples, "cold"), *select(self._samples, "small"))
        return [one for one in prefixes if one.count(CREATION)]

    def _list_repeats(self, first: Sample, name: Name) -> list[Sample]:
        """A probe that repeats a prefix counts only for the deployment that was sent it first."""
        nonce = first.probe.prompt.prefix_nonce
        named = select(self._samples, name)
        return [one for one in named if one.probe.is_repeat and one.probe.prompt.prefix_nonce == nonce]

    def _repeat(self, first: Probe, name: Name, seconds: float) -> Probe:
        # If the last probe was this one and went to another deployment, the time has been waited.
        last = self._history.answers[-1]
        has_waited = (
            last.probe.is_repeat and last.probe.target == self._deployment and last not in self._samples
        )
        wait = 0 if has_waited else seconds
        return replace(first, name=name, prompt=first.prompt.repeat(), is_repeat=True, wait_seconds=wait)

    def _build_long(self, name: Name, tokens: int, options: Options | None = None) -> Probe:
        prompt = Prompt(self._count_sentences(tokens), is_cacheable=name != "plain")
        return Probe(name, prompt, options or self._options, tokens)

    def _count_sentences(self, tokens: int) -> int:
        """From the two short probes. Under any treatment, it errs towards a longer prompt."""
        short, medium = (
            max(sample.count(INPUT), sample.cached)
            for sample in (select(self._samples, "short")[0], select(self._samples, "medium")[0])
        )
        estimate = (medium - short) / (prompts.MEDIUM_SENTENCES - prompts.SHORT_SENTENCES)
        return ceil(tokens / min(max(estimate, prompts.SENTENCE_WORDS / 2), prompts.SENTENCE_WORDS * 8))
