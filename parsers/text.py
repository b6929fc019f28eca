"""Opens an input as bytes or text, whatever its compression, within the limits on size."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import webencodings
from xopen import xopen

from moetrace.rules.errors import InputError

MAX_LINE_CHARACTERS = 16 << 20
MAX_TEXT_BYTES = 8 << 30
MAX_WHOLE_TEXT_BYTES = 256 << 20  # for a text that is read at once, such as a table
BLOCK_BYTES = 4 << 20

_USUAL_COMPRESSION = 100
_UNMEASURED_BYTES = 16 << 20
_SMALL_BLOCK = 256 << 10  # stays in the cache

Progress = Callable[[float], None]


def read_blocks(
    path: Path,
    limit: int = MAX_TEXT_BYTES,
    progress: Progress | None = None,
    shown: str | None = None,
) -> Generator[bytes, None, None]:
    """The decompressed content, in blocks. `progress` is told the share of the file that has been read.

    Decompressing is far quicker than what is done with the blocks, so an archive that may hold more than `limit` is
    measured before more of it is handed out.
    """
    name, total, measured = shown or path, 0, False
    for block, position, stored_bytes in _blocks(path, BLOCK_BYTES, name):
        total += len(block)
        if max(total, stored_bytes) > limit:
            raise _too_large(name, limit)
        suspicious = total > position * _USUAL_COMPRESSION or total * stored_bytes > limit * position
        if suspicious and total > _UNMEASURED_BYTES and not measured:
            measured = True
            if any(held > limit for held in accumulate(len(part) for part, _, _ in _blocks(path, _SMALL_BLOCK, name))):
                raise _too_large(name, limit)
        if progress and stored_bytes:
            progress(position / stored_bytes)
        yield block


def read_start(path: Path, size: int, shown: str) -> bytes:
    """The first `size` bytes of the decompressed content, however much follows."""
    with closing(_blocks(path, size, shown)) as blocks:
        return next(blocks, (b"",))[0]


def _blocks(path: Path, size: int, name: object) -> Generator[tuple[bytes, int, int], None, None]:
    """Each with how far the stored file has been read, and its size."""
    try:
        # Given a descriptor, xopen goes by the content and not by the file's extension.
        with open(os.open(path, os.O_RDONLY), "rb") as stored, xopen(stored, "rb", threads=0) as stream:  # noqa: PTH123
            stored_bytes = os.fstat(stored.fileno()).st_size
            while block := stream.read(size):
                yield block, stored.tell(), stored_bytes
    except EOFError as error:
        raise InputError(name, "the archive is cut short") from error
    except Exception as error:  # the decompressors' errors share no base class
        raise InputError(name, getattr(error, "strerror", None) or f"the archive is damaged ({error})") from error


def _too_large(name: object, limit: int) -> InputError:
    return InputError(name, f"holds more than {limit >> 20:,} MiB, the limit for this kind of input")


def line_too_long(name: object) -> InputError:
    return InputError(name, f"has a line of more than {MAX_LINE_CHARACTERS:,} characters, the limit")


def decode(blocks: Iterator[bytes]) -> Iterator[str]:
    """UTF-8, or what a byte order mark says; invalid bytes become U+FFFD."""
    pieces: Iterator[str] = webencodings.iter_decode(blocks, "utf-8")[0]
    return pieces


def whole_lines(pieces: Iterator[str], file: object) -> Iterator[str]:
    """Regroups text into chunks that end with a line break; only the last may lack one.

    Among line feeds, a lone carriage return is a progress bar's. It ends no line, so that lines count as in `grep -n`.
    """
    rest, has_line_feeds = "", False
    for piece in pieces:
        has_line_feeds = has_line_feeds or "\n" in piece.removesuffix("\n") or piece.endswith("\r\n")
        piece = piece if has_line_feeds else piece.replace("\r", "\n")
        first_break, end = piece.find("\n"), piece.rfind("\n") + 1
        if len(rest) + (first_break if end else len(piece)) > MAX_LINE_CHARACTERS:
            raise line_too_long(file)
        if end:
            yield rest + piece[:end]
            rest = piece[end:]
        else:
            rest += piece
    if rest:
        yield rest


def read_text(path: str | os.PathLike[str], shown: str | None = None) -> str:
    return "".join(whole_lines(decode(read_blocks(Path(path), MAX_WHOLE_TEXT_BYTES, shown=shown)), shown or path))
