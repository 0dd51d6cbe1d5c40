"""A sketch of a text shows whether another text is the same but for a small change, such as a date.

The text is cut into 8 to 16 equal chunks, once from its start and once from its end, and each chunk gives
one keyed character. One change, even of another length, leaves alone the first cut's chunks before it and
the second cut's chunks after it.
"""

from binascii import b2a_base64
from hashlib import sha256
from itertools import takewhile
from operator import eq

_FEWEST_CHUNKS = 8
_CHANGED_CHUNKS = 2  # at most, for a small change
_SAME_AT_ONE_END = (_FEWEST_CHUNKS - _CHANGED_CHUNKS) // 2


def make_sketch(key: bytes, text: bytes) -> str:
    """Return a text's sketch. Digits are left out, so that clocks may differ, unless the text has many."""
    words = text.translate(None, b"0123456789")
    if len(text) - len(words) <= 64 + len(text) // 10:
        text = words
    size = 1 << (len(text) // (2 * _FEWEST_CHUNKS)).bit_length()  # a power of two, so that it seldom varies
    offsets = range(0, len(text) - size + 1, size)
    # A chunk's place is digested too, or equal chunks would show a pattern that a guess could be tested by.
    chunks = [b"+%d " % at + text[at : at + size] for at in offsets]
    chunks += [b"-%d " % at + text[-at - size : len(text) - at] for at in offsets]
    digests = b"".join([sha256(key + chunk).digest()[:3] for chunk in chunks])
    return b2a_base64(digests, newline=False)[::4].decode()


def list_ends(sketch: str) -> tuple[str, str]:
    """Return the sketch's two ends. Similar texts have at least one in common, so they serve as an index."""
    middle = len(sketch) // 2
    return sketch[:_SAME_AT_ONE_END], sketch[middle : middle + _SAME_AT_ONE_END]


def are_similar(one: str, other: str) -> bool:
    """Return whether two sketches come from texts that differ in at most two chunks, a quarter or less."""
    same = sum(map(_count_same_start, _split(one), _split(other)))
    return same >= max(len(one), len(other)) // 2 - _CHANGED_CHUNKS


def _count_same_start(one: str, other: str) -> int:
    """Return the length of the two strings' common prefix."""
    return sum(takewhile(bool, map(eq, one, other)))


def _split(sketch: str) -> tuple[str, str]:
    """Return a sketch's halves: the cut from the text's start, and the cut from its end."""
    middle = len(sketch) // 2
    return sketch[:middle], sketch[middle:]
