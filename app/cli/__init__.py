"""The command line: one module for each command, and all terminal output."""

import sys

# httpx loads its own command line, and with it rich and pygments, unless that import fails.
# `serve` has no use for them, and they would slow its start and add to its memory.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
