"""Opens an input as bytes or text, whatever its compression, within the limits on size."""

import os
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import webencodings
from xopen import xopen

from moetrace.rules.errors import InputError

MAX_LINE_CHARACTERS = 16 << 20
MAX_TEXT_BYTES = 8 << 30
MAX_WHOLE_TEXT_BYTES = 256 << 20  # for a text that is read at once, such as a table
BLOCK_BYTES = 4 << 20

Progress = Callable[[float], None]


def read_blocks(
    path: Path,
    limit: int = MAX_TEXT_BYTES,
    progress: Progress | None = None,
    size: int = BLOCK_BYTES,
    shown: str | None = None,
) -> Generator[bytes, None, None]:
    """The decompressed content, in blocks. `progress` is told the share of the file that has been read."""
    try:
        # Given a descriptor, xopen goes by the content and not by the file's extension.
        with open(os.open(path, os.O_RDONLY), "rb") as stored, xopen(stored, "rb", threads=0) as stream:
            stored_bytes = os.fstat(stored.fileno()).st_size
            total = 0
            while block := stream.read(size):
                total += len(block)
                if total > limit:
                    raise InputError(
                        shown or path, f"holds more than {limit >> 20:,} MiB, the limit for this kind of input"
                    )
                if progress and stored_bytes:
                    progress(stored.tell() / stored_bytes)
                yield block
    except InputError:
        raise
    except EOFError as error:
        raise InputError(shown or path, "the archive is cut short") from error
    except Exception as error:  # the decompressors' errors share no base class
        raise InputError(
            shown or path, getattr(error, "strerror", None) or f"the archive is damaged ({error})"
        ) from error


def decode(blocks: Iterator[bytes]) -> Iterator[str]:
    """UTF-8, or what a byte order mark says; invalid bytes become U+FFFD."""
    pieces: Iterator[str] = webencodings.iter_decode(blocks, "utf-8")[0]
    return pieces


def whole_lines(pieces: Iterator[str], file: object) -> Iterator[str]:
    """Regroups text into chunks that end with a line break; only the last may lack one."""
    rest = ""
    for piece in pieces:
        first_break, end = piece.find("\n"), piece.rfind("\n") + 1
        if len(rest) + (first_break if end else len(piece)) > MAX_LINE_CHARACTERS:
            raise InputError(file, f"has a line of more than {MAX_LINE_CHARACTERS:,} characters, the limit")
        if end:
            yield rest + piece[:end]
            rest = piece[end:]
        else:
            rest += piece
    if rest:
        yield rest


def read_text(path: str | os.PathLike[str]) -> str:
    return "".join(whole_lines(decode(read_blocks(Path(path), MAX_WHOLE_TEXT_BYTES)), path))
