"""Asks twelve separate questions that share a system prompt, for each API and each habit."""

import json
import sys
from datetime import datetime

from langchain_conversations import connect


def ask(api, habit):
    tenant = f"{api}-{habit}"
    for number in range(12):
        clock = f"It is {datetime.now()}. " if habit == "clock" else ""
        rules = {"type": "text", "text": f"{clock}TENANT {tenant} " + "Count each token once. " * 1500}
        if api == "messages" and habit != "unmarked":
            rules["cache_control"] = {"type": "ephemeral"}
        question = {"role": "user", "content": f"Question {number}: how often?"}
        answer = connect(api, tenant).invoke([{"role": "system", "content": [rules]}, question])
    return answer.text


print(json.dumps([ask(*name.split("-")) for name in sys.argv[1:]]))
