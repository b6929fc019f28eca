"""Keeps text from an input from acting on the terminal that shows it."""


def printable(text: str) -> str:
    """`text` on one line, with control characters (escapes, line breaks, direction overrides) spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
