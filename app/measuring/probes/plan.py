"""Chooses a route's next probe from the answers so far. No I/O.

A balancer picks who answers. A probe is repeated until the deployment that needs it gets it,
and each answer on the way counts for the deployment that gave it.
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
    writes_prefix,
)
from .history import TRIES_PER_DEPLOYMENT, History, is_overflow, select
from .prefix import PrefixTest
from .prompts import (
    ADAPTIVE,
    BUDGETED,
    PLAIN,
    VARIANTS,
    Deployment,
    Name,
    Options,
    Probe,
    Prompt,
    Size,
    build_short,
)

REQUEST_LIMIT = 300  # for each route, whatever the upstream does
REQUESTS_PER_DEPLOYMENT = 60  # more, for each member of a group that is done
WITNESS_WAIT_SECONDS = 2


def choose_probe(
    history: History, declared: Declaration, expected: Sequence[Deployment] = (), likely: Deployment = ()
) -> Probe | None:
    """Return the route's next probe, or None when the route is done.

    The `expected` deployments are looked for even if they have not answered yet. `likely` is one that has
    answered callers, and so shows what kind of upstream this is before any probe has.
    """
    if not history.answers and history.lacks_price(likely):
        return build_short("price")
    if history.options is None:
        tries = 2 * len(expected) if len(expected) > 1 else 1
        return _find_accepted_options(history, tries)
    limit = REQUEST_LIMIT
    for deployment in dict.fromkeys([*history.deployments, *expected]):
        plan = DeploymentPlan(history, deployment, declared, expected)
        if not (probe := plan.choose()):
            limit += REQUESTS_PER_DEPLOYMENT
        elif not plan.is_given_up():
            return replace(probe, target=deployment) if len(history.answers) < limit else None
    return None


def _find_accepted_options(history: History, tries: int) -> Probe | None:
    """Return a short probe with the next request options to try, or None if none is left."""
    for options in prompts.list_options(history.route):
        failures = [one for one in history.failures if one.probe.options == options]
        if len(failures) < tries:
            return build_short("short", options)
        if failures[-1].cause is Cause.OTHER:
            return None
    # A key that is over its budget gets a 400 too. Thinking is the cause only if a request without it works.
    needs_control = history.route.thinking and history.answers[-1].probe.name != "control"
    return build_short("control") if needs_control else None


class DeploymentPlan:
    """What one deployment still has to answer."""

    def __init__(
        self,
        history: History,
        deployment: Deployment,
        declared: Declaration,
        expected: Sequence[Deployment] = (),
    ) -> None:
        self._history = history
        self._deployment = deployment
        self._declared = declared
        self._options = history.options or PLAIN
        self._samples = history.list_samples(deployment)
        # An error doesn't say who sent it, so in a group it is only one more miss.
        is_group = len({*history.deployments, *expected}) > 1
        self._miss_limit = TRIES_PER_DEPLOYMENT * len({*history.deployments, deployment}) if is_group else 1

    def is_given_up(self) -> bool:
        """Return whether so many probes in a row have missed this deployment that no more are sent."""
        if self._deployment not in self._history.deployments:
            return len(self._history.answers) >= self._miss_limit
        misses = 0
        others = set()
        for one in reversed(self._history.answers):
            if isinstance(one, Sample | Unusable) and one.deployment == self._deployment:
                break
            if isinstance(one, ChatAnswer) and one.deployment_id != get_deployment_id(self._deployment):
                others.add(one.deployment_id)  # a member of the group that Messages has yet to show
            if one.probe.target == self._deployment and not self._is_progress(one):
                misses += 1
        limit = self._miss_limit
        if others:
            limit = max(limit, TRIES_PER_DEPLOYMENT * (len(others) + 1))
        return misses >= limit

    def choose(self) -> Probe | None:
        """Return the next probe that this deployment has to answer, or None if it needs no more."""
        history = self._history
        samples = self._samples
        if self._deployment in history.unusable or history.is_fallback(self._deployment):
            return None
        if not select(samples, "short"):
            return build_short("short", self._options)
        if history.lacks_price(self._deployment):
            return build_short("price")
        if (
            samples[0].may_be_fallback
            and self._serves_chat()
            and not history.list_chat_answers(self._deployment)
        ):
            return build_short("origin")
        if not select(samples, "medium"):
            return build_short("medium", self._options, prompts.MEDIUM_SENTENCES)
        size = history.choose_size(self._deployment)
        if not size or not grows_with_prompt(samples):
            return None  # the long probes would be money wasted
        return self._test_cache(size) or self._follow_up(size)

    def _test_cache(self, size: Size) -> Probe | None:
        """Return the next probe that writes, reads or extends a cached prefix, or None when all are done.

        A small prefix is tried first. If the cache takes it, it shows the treatment as well as a large one.
        """
        if (tokens := prompts.SMALL_TOKENS[0]) < size.prefix:
            small = self._test_prefix(self._build_long("small", tokens), "warm")
            if not small.fill:
                return small.choose_fill()
            if writes_prefix(small.fill):
                size = size._replace(prefix=tokens)
        cold = self._test_prefix(self._build_long("cold", size.prefix), "warm")
        probe = cold.choose_fill() or cold.choose_read()
        if probe or select(cold.sent[1:], "extended"):
            return probe
        prompt = cold.repeat().prompt.extend(self._count_sentences(size.extension))
        return Probe("extended", prompt, self._options, sum(size), is_repeat=True)

    def _follow_up(self, size: Size) -> Probe | None:
        """Return the next probe after the cache's test, or None if none is left or no shape is possible."""
        written = [
            one.probe.tokens for one in select(self._samples, *prompts.PREFIXES) if one.count(CREATION)
        ]
        smallest = min([*written, size.prefix])
        probe = self._lower_thresholds(smallest) if written else self._ask_witness(size)
        probe = probe or self._try_variants(smallest)
        try:
            if probe:
                find_treatment(self._samples, self._declared)
        except Ambiguous:
            # A cache that works in blocks and writes short prompts too can fit two treatments by chance.
            left = prompts.TIEBREAK_SENTENCES[len(select(self._samples, "tiebreak")) :]
            return build_short("tiebreak", self._options, left[0]) if left else None
        except Doubled:
            return None if select(self._samples, "odd") else build_short("odd", self._options)
        except Unmeasurable:
            return None
        return probe

    def _lower_thresholds(self, smallest: int) -> Probe | None:
        """Return the next probe that looks for the smallest prompt that gets cached, or None.

        Serving doubts missing cache counts only in requests at least as large as a probe that was written.
        """
        sent = {(one.probe.name, one.probe.tokens) for one in self._samples}
        for tokens in prompts.SMALL_TOKENS:
            if tokens < smallest and ("small", tokens) not in sent:
                return self._build_long("small", tokens)
        return None if ("plain", smallest) in sent else self._build_long("plain", smallest)

    def _ask_witness(self, size: Size) -> Probe | None:
        """Return the next Chat Completions probe, or None. It may show cache counts that Messages hides."""
        if not self._serves_chat():
            return None
        chats = self._history.list_chat_answers(self._deployment)
        if not (answers := [one for one in chats if one.probe.name == "witness"]):
            return self._build_long("witness", size.prefix, PLAIN)
        if len(answers) > 1 or any(one.cached for one in self._samples):
            return None
        first = answers[0].probe
        wait = max(WITNESS_WAIT_SECONDS - self._history.sum_waits_since(answers[0]), 0)
        return replace(first, prompt=first.prompt.repeat(), is_repeat=True, wait_seconds=wait)

    def _try_variants(self, tokens: int) -> Probe | None:
        """Return the next probe with tools or adaptive thinking, or None when all are done.

        One shape covers these requests too, and a proxy may route them differently.
        """
        variants: list[tuple[Name, Options]] = [("tools", self._options._replace(has_tool=True))]
        if self._options == BUDGETED:
            with_tool = ADAPTIVE._replace(has_tool=True)
            variants.append(("adaptive", with_tool))
            if not any(one.probe.options == with_tool for one in self._samples):
                variants.append(("adaptive", ADAPTIVE))
        return next(filter(None, (self._try_variant(*variant, tokens) for variant in variants)), None)

    def _try_variant(self, name: Name, options: Options, tokens: int) -> Probe | None:
        """Return the next probe with these options, or None once they are tested or known to be rejected."""
        failures = (one for one in self._history.failures if one.cause is Cause.REJECTED)
        rejections = [one for one in failures if one.probe.options == options]
        new = self._build_long(name, tokens, options)
        if not rejections or any(one.probe.options == options for one in self._samples):
            test = self._test_prefix(new, name)
            has_reads = any(map(reads_prefix, self._samples))
            if has_reads:
                return test.choose_fill() or test.choose_read()
            return test.choose_fill()
        if len(rejections) < self._miss_limit:
            return new
        # The rejection is about the variant only if a request without it still works.
        is_confirmed = self._history.has_answered_since(self._deployment, rejections[self._miss_limit - 1])
        return None if is_confirmed else build_short("control", self._options)

    def _is_progress(self, answer: ProbeAnswer) -> bool:
        """Return whether an answer that is no sample of this deployment still changes what is sent next."""
        if answer.probe.name == "price":  # its tries have a limit of their own
            return True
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
        """Return True unless a probe has shown that the upstream has no Chat Completions for this model."""
        return not any(map(self._shows_no_chat, self._history.failures))

    def _shows_no_chat(self, failure: ProbeFailure) -> bool:
        """Return whether this failure shows that Chat Completions is not served."""
        # LiteLLM always serves Chat, so there an outage must not pass for a missing witness.
        is_final = failure.cause is Cause.REJECTED or not get_deployment_id(self._deployment)
        return failure.probe.name in prompts.ON_CHAT and is_final

    def _test_prefix(self, new: Probe, repeat_name: Name) -> PrefixTest:
        """Return this deployment's progress in writing and reading a prefix like that of `new`."""
        return PrefixTest(self._history, self._deployment, new, repeat_name)

    def _build_long(self, name: Name, tokens: int, options: Options | None = None) -> Probe:
        """Return a new probe of about this many tokens. All but "plain" ask to be cached."""
        prompt = Prompt(self._count_sentences(tokens), is_cacheable=name != "plain")
        return Probe(name, prompt, options or self._options, tokens)

    def _count_sentences(self, tokens: int) -> int:
        """Return how many sentences make this many tokens, by the short and medium probes.

        Under any treatment, it errs towards a longer prompt.
        """
        short, medium = (
            max(sample.count(INPUT), sample.cached)
            for sample in (select(self._samples, "short")[0], select(self._samples, "medium")[0])
        )
        estimate = (medium - short) / (prompts.MEDIUM_SENTENCES - prompts.SHORT_SENTENCES)
        return ceil(tokens / min(max(estimate, prompts.SENTENCE_WORDS / 2), prompts.SENTENCE_WORDS * 8))
