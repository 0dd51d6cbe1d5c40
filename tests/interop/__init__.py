"""Real upstreams and clients: `uv run pytest -m interop`.

Needs Linux with user namespaces, and uv, node, npm, micromamba, unshare and ip on PATH.
The peers are installed on first use, into ~/.cache/usage-gateway.
"""
