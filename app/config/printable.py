"""Keeps users' text from acting on the terminal, log or spreadsheet that shows it."""

import unicodedata

NO_NAME = "(none)"
# Some scripts and emoji can't be written without these two.
_JOINERS = "\u200c\u200d"


def make_printable(text: str) -> str:
    """Escape the characters that could move a cursor, begin a line or reverse the text after them."""
    if text.isprintable():
        return text
    return "".join(map(_escape_if_hidden, text))


def _escape_if_hidden(character: str) -> str:
    return ascii(character)[1:-1] if is_hidden(character) else character


def is_hidden(character: str) -> bool:
    """Return whether this is a control or formatting character, which must be escaped before it is shown."""
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in _JOINERS
