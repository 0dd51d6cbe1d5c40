"""A reverse proxy for LLM APIs whose token counts can be billed from.

Some upstreams count cached tokens twice: in a cache count, and again in `input_tokens`. The gateway finds
that out by sending test requests ("probes"), and corrects the counts. These words are used throughout:

- The **marker** is a field that the gateway adds to a Messages response's `usage`, to promise that each token
  is counted exactly once. A response that has it is **marked** (`MARKER` in usage/buckets.py).
- A **route** is a requested model, as JSON or as a stream, with or without thinking (`Route` in
  shapes/model.py).
- A **shape** is what probes showed about how one deployment counts on one route. Only a response that fits a
  shape is marked (`Shape` in shapes/model.py). Anthropic's own API has a built-in one.
- A shape's **pins** are the response headers that must match for it to fit. They name LiteLLM's release and
  deployment (`Shape.pins`, and `PINNED_HEADERS` in usage/litellm.py).
- A shape's **traits** are the features of the body that must match too, such as the model's name, the id's
  prefix and the usage's keys (`Traits` in shapes/model.py).

docs/glossary.md explains the other words.
"""
