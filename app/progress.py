"""Shows on a terminal what is being done, once it has taken long enough to wonder."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from moetrace.safe_text import printable

_PATIENCE_S = 0.7
_current = "Starting"


def report(activity: str, share_done: float | None = None) -> None:
    global _current
    _current = printable(activity) + ("" if share_done is None else f" {share_done:.0%}")


@contextmanager
def shown() -> Iterator[None]:
    """Print nothing inside. Where stderr is no terminal, nothing is shown."""
    finished = threading.Event()
    display = threading.Thread(target=_display, args=(finished,), daemon=True)
    if sys.stderr.isatty():
        display.start()
    try:
        yield
    finally:
        finished.set()
        if display.is_alive():
            display.join()


def _display(finished: threading.Event) -> None:
    if finished.wait(_PATIENCE_S):
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(_current)) as status:
        while not finished.wait(0.1):
            status.update(Text(_current))
