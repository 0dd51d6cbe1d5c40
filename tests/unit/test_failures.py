import json

import pytest

from usage_gateway.proxy.apis import Api
from usage_gateway.proxy.failures import Failure, GatewayError


@pytest.mark.parametrize("api", Api)
def test_the_caller_is_told_whom_to_ask_and_the_records_reason_is_not(api):
    error = GatewayError(Failure.UNREACHABLE, "the host name was not found")
    reason = "the upstream can't be reached: the host name was not found"
    advice = "If this keeps happening, ask the gateway's operator to check the upstream."
    assert str(error) == reason
    assert json.loads(error.format_body(api))["error"]["message"] == f"usage-gateway: {reason}. {advice}"
