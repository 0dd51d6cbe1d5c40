"""A reverse proxy for LLM APIs whose token counts can be billed from."""
