"""What the client must get."""

from tests.support.wire import MARKER, MARKER_KEY

from .user import ask, build_prompts, get_counts, get_marker


def assert_marked(reply, truth, mode):
    assert (get_counts(reply.usage), get_marker(reply.usage)) == (tuple(truth), MARKER), reply.record
    assert reply.usage.model_extra.get("total_tokens") == (sum(truth) if mode == "json" else None)


def assert_unmarked(reply, outcome):
    assert (get_marker(reply.usage), reply.record["outcome"]) == (None, outcome), reply


def assert_true_counts(site, backend, model, mode, thinking=None):
    """For a cold, a warm and a mixed prompt."""
    activity = {}
    for name, prompt in build_prompts().items():
        reply = site.ask(model, prompt, mode, thinking)
        assert_marked(reply, backend.last_truth, mode)
        activity[name] = (backend.last_truth.written > 0, backend.last_truth.read > 0)
    assert activity == {"cold": (True, False), "warm": (False, True), "mixed": (True, True)}


def assert_untouched(site, model, mode, thinking=None, *, outcome=None, **options):
    """The direct client sends a twin of each prompt, so that it meets the cache alike."""
    for prompt, twin in zip(build_prompts().values(), build_prompts().values(), strict=True):
        reply = site.ask(model, prompt, mode, thinking, **options)
        assert MARKER_KEY not in reply.usage.model_extra, reply
        assert reply.usage == ask(site.direct, model, twin, mode, thinking, **options)
        assert outcome in (None, reply.record["outcome"]), reply
