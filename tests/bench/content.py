"""The kinds of content that requests and answers hold."""

import json
from typing import NamedTuple


class Content(NamedTuple):
    title: str
    sample: str
    is_escaped: bool = False  # whether JSON spells non-ASCII characters as \uXXXX
    is_tool_call: bool = False

    def encode(self, value):
        """Compact JSON, as the vendors and their SDKs write it."""
        return json.dumps(value, ensure_ascii=self.is_escaped, separators=(",", ":")).encode()

    def fill(self, size):
        """Text that takes about `size` bytes in JSON."""
        length = size * len(self.sample) // (len(self.encode(self.sample)) - 2)
        return (self.sample * (length // len(self.sample) + 1))[:length]

    def word(self, stream_id, index):
        """Differs for each event of each stream, so that a lost, doubled or misdelivered one shows."""
        words = self.sample.split()
        return self.quote(f" {words[(stream_id + index) % len(words)]}{stream_id}.{index}")

    def quote(self, text):
        """A tool call's arguments are JSON inside a JSON string, so their text is escaped twice."""
        return self.encode(text)[1:-1].decode() if self.is_tool_call else text

    @property
    def ends(self):
        """What stands before and after the text of an answer."""
        return ('{"path":"notes.py","content":"', '"}') if self.is_tool_call else ("", "")


_WORLD = "Быстрая лиса 素早い狐が 犬を 飛び越える 🦊 déjà vu 快速的 狐狸 🎉 "
# Real code mentions errors and usage, which are words that the gateway looks for.
_CODE = (
    'def load(path):\n    """Reads the café\'s menu → a dict."""\n    with open(path) as file:\n'
    '        menu = json.load(file)\n    if not menu:\n        log.error("no usage for %s", path)\n'
    "    return {name: price for name, price in menu.items() if price > 0}\n"
)

TEXT = Content("ASCII text", "The quick brown fox jumps over the lazy dog. ")
RAW = Content("raw non-ASCII text", _WORLD)
ESCAPED = Content("escaped non-ASCII text", _WORLD, is_escaped=True)
TOOL_CALL = Content("tool calls", _CODE, is_tool_call=True)
CONTENTS = (TEXT, RAW, ESCAPED, TOOL_CALL)
