"""Takes off what terminals, log collectors and web pages put around a program's lines. No line changes its number."""

import json

import polars as pl

# Colour codes as a terminal gets them, and as syslog, `cat -v` and a lossy paste spell them.
_COLOUR = r"(?:\x1b|#033|\^\[|\\u001b|\\x1b|\\033|\\e|\u{241b})\[[0-9;?]*[A-Za-z]"
_MARKDOWN_ESCAPE = r"\\([_\[\]*()<>=#+.-])"
_PASTED = {"\u00a0": " ", "&nbsp;": " ", "&#x20;": " ", "&gt;": ">", "&lt;": "<", "&quot;": '"'}
_DOCKER_RECORD = r'\{\s*"(?:log|stream|time)"\s*:.*\}'
_JOURNAL_MESSAGE = r'"MESSAGE"\s*:\s*("(?:[^"\\]|\\.)*"|\[[0-9, ]*\])'

_ISO_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.,]+(?:Z|[+-][0-9:]+)"
_COLLECTOR_PREFIXES = (
    rf"(?:[A-Z][a-z]{{2}} [ 0-9][0-9] [0-9:.]{{8,}}|{_ISO_TIME}|\[ *[0-9.]+\]) [!-~]+ [!-~]+\[[0-9]+\]:",  # journald
    rf"{_ISO_TIME} std(?:out|err) [FP]",  # Kubernetes, on the node
    r"\[pod/[!-~]+\]",  # kubectl logs --prefix
    rf"{_ISO_TIME} [0-9a-f]{{2}}[OE]\+?",  # GitLab CI
    rf"(?:[^\t]+\t[^\t]+\t)?\x{{feff}}?{_ISO_TIME}",  # docker logs -t, GitHub Actions, gh run view --log
    rf"\[(?:{_ISO_TIME}|[0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}})\]",  # Jenkins
    r"[a-z][a-z0-9_.-]*[-_][0-9]+ +\|",  # Docker Compose
    r">",  # a quotation in Markdown
)
_COLLECTOR_PREFIX = rf"^(?:(?:{'|'.join(_COLLECTOR_PREFIXES)})(?: |$))+"


def unwrapped(text: str) -> pl.Series:
    """The lines of `text`. Each step is skipped after a search for one character, which is all a clean log pays."""
    if "\0" in text:  # the hole of a rotated log, or UTF-16 that PowerShell appended to other text
        text = text.replace("\0", "") or " "
    lines = pl.read_lines(text.encode(), name="text").to_series()
    if "{" in text:
        lines = _out_of_records(lines, text)
    if "\x1b" in text or any(mark[0] in text and mark in text for mark in ("\\", "#033", "^[", "\u241b")):
        lines = lines.str.replace_all(_COLOUR, "")
    if "\\" in text and "\\_" in text:
        lines = lines.str.replace_all(_MARKDOWN_ESCAPE, "$1")
    if "\u00a0" in text or "&" in text:
        lines = lines.str.replace_many(_PASTED)
    return lines


def without_prefix(lines: pl.Series) -> pl.Series:
    """Telemetry and messages are found behind any prefix. Only tables and the halves of split lines need this."""
    return lines.str.replace(_COLLECTOR_PREFIX, "")


def as_printed(text: str) -> str:
    """`text` as the program printed it. A prefix on only a few lines is the program's own, or a table's first cell."""
    if not text.strip("\0"):
        return ""
    lines = unwrapped(text)
    sample = lines.gather_every(len(lines) // 256 + 1)
    sample = sample.filter(sample.str.strip_chars() != "")
    if (without_prefix(sample) != sample).sum() * 2 > len(sample):
        lines = without_prefix(lines)
    joined: str = lines.str.join("\n").item()
    return joined + "\n" * text.rstrip("\0").endswith("\n")


def _out_of_records(lines: pl.Series, text: str) -> pl.Series:
    if '"log"' in text:
        logged = lines.str.extract(_DOCKER_RECORD, 0).str.json_path_match("$.log")
        lines = _one_line(logged).fill_null(lines)
    if '"MESSAGE"' in text:
        message = lines.str.extract(_JOURNAL_MESSAGE)
        in_bytes = message.str.starts_with("[").arg_true()  # how journald writes a line with control characters
        logged = message.str.json_path_match("$")
        if len(in_bytes):
            logged = logged.scatter(in_bytes, [_from_bytes(numbers) for numbers in message.gather(in_bytes)])
        lines = _one_line(logged.str.replace_all(_COLOUR, "")).fill_null(lines)
    return lines


def _one_line(logged: pl.Series) -> pl.Series:
    return logged.str.strip_chars_end("\r\n").str.replace_all("\n", " ", literal=True)


def _from_bytes(numbers: str) -> str:
    try:
        return bytes(json.loads(numbers)).decode(errors="replace")
    except ValueError:
        return ""
