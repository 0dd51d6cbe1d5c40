"""The three APIs as their vendors speak them. Each API's module has the same names.

- `said` is all that an answer says: its text, or its tool call's arguments. `is_call` tells which.
- A `piece` is one event's part of what is said.
- `TRUTH` is the true count of fresh, written and read input tokens.
"""

from . import chat, messages, responses

APIS = (messages, chat, responses)
