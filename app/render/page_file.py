"""Where `--html` may write."""

from pathlib import Path

from moetrace.rules.errors import MoetraceError

_MARK = b'<meta name="generator" content="moetrace">'


def check_page_path(path: Path) -> None:
    """An earlier page may be replaced. Any other file may be a log that was named here by mistake."""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(1024)
        if head and _MARK not in head:
            raise MoetraceError(f"{path} exists and is not a moetrace page; give --html the name of a new file")
