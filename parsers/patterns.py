"""Patterns as polars compiles them quickly."""

_ASCII = {r"\w": "[[:word:]]", r"\d": "[0-9]", r"\s": "[[:space:]]", r"\S": "[[:^space:]]", r"\b": r"(?-u:\b)"}


def ascii_only(pattern: str) -> str:
    """Unicode classes take far longer to compile, which a short log would spend most of its time on."""
    for wide, narrow in _ASCII.items():
        pattern = pattern.replace(wide, narrow)
    return pattern
