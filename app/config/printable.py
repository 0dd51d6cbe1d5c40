"""Keeps users' text from acting on the terminal, log or spreadsheet that shows it."""

import unicodedata

NO_NAME = "(none)"
# Some scripts and emoji can't be written without these two.
_JOINERS = "\u200c\u200d"


def make_printable(text: str) -> str:
    """Writes out the characters that could move a cursor, begin a line or reverse the text after them."""
    if text.isprintable():
        return text
    return "".join(ascii(one)[1:-1] if is_hidden(one) else one for one in text)


def is_hidden(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in _JOINERS
