import pytest

from usage_gateway.records.caveats import BY_SENTENCE
from usage_gateway.reports.reasons import Reason
from usage_gateway.usage.charges import Caveat


@pytest.mark.parametrize("caveat", Caveat)
def test_each_caveat_has_a_remedy_and_a_sentence_by_which_a_log_is_read_back(caveat):
    reason = Reason("unverified", caveat)
    assert BY_SENTENCE[str(reason).partition(": ")[2]] is caveat
    assert reason.explanation.text.endswith(".") and reason.explanation.remedy.endswith(".")
