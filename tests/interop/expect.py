"""What the client must get, for a cold, a warm and a mixed prompt."""

from tests.support.wire import MARKER, MARKER_KEY

from .user import ask, build_prompts, get_counts, get_marker


def assert_marked(usage, truth, mode):
    assert (get_counts(usage), get_marker(usage)) == (tuple(truth), MARKER)
    assert usage.model_extra.get("total_tokens") == (sum(truth) if mode == "json" else None)


def assert_true_counts(client, backend, model, mode, thinking=None):
    activity = {}
    for name, prompt in build_prompts().items():
        usage = ask(client, model, prompt, mode, thinking)
        assert_marked(usage, backend.last_truth, mode)
        activity[name] = (usage.cache_creation_input_tokens > 0, usage.cache_read_input_tokens > 0)
    assert activity == {"cold": (True, False), "warm": (False, True), "mixed": (True, True)}


def assert_untouched(client, direct, model, mode, thinking=None):
    """`direct` skips the gateway. It sends a twin of each prompt, so that it meets the cache alike."""
    for prompt, twin in zip(build_prompts().values(), build_prompts().values(), strict=True):
        usage = ask(client, model, prompt, mode, thinking)
        assert MARKER_KEY not in usage.model_extra
        assert usage == ask(direct, model, twin, mode, thinking)
