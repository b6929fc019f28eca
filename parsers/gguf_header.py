"""A model's tensors and metadata, from the header of its GGUF file or files. No weight is read."""

import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

from moetrace.rules.errors import InputError
from moetrace.rules.model_header import ModelHeader, Tensor

_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_LONGEST_KEPT_ARRAY = 1024
_ARRAY_HEAD = 12


@dataclass(frozen=True)
class _Part:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


class _HeaderReader(gguf.GGUFReader):
    """The plain reader takes many seconds over a vocabulary, and refuses the tensor types of forks."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list[Any], list[int], list[Any]]:
        if raw_type == gguf.GGUFValueType.ARRAY:
            order, data = "<" if self.endianess == gguf.GGUFEndian.LITTLE else ">", self.data.data
            item_type, count = struct.unpack_from(f"{order}IQ", data, orig_offs)
            if count > _LONGEST_KEPT_ARRAY:
                end, length = orig_offs + _ARRAY_HEAD, struct.Struct(f"{order}Q").unpack_from
                if item_type != gguf.GGUFValueType.STRING:
                    end += count * self._get_field_parts(end, item_type)[0]
                elif count > len(data) // 8:
                    raise ValueError("an array longer than the file")
                else:
                    for _ in range(count):
                        end += 8 + length(data, end)[0]
                return end - orig_offs, [], [], []
        return super()._get_field_parts(orig_offs, raw_type)

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        self.tensor_fields = fields


def read_header(path: str | Path) -> ModelHeader:
    """Any part of a split model stands for all of them."""
    path = Path(path).expanduser()
    parts = [_read_part(path)]
    if (count := parts[0].metadata.get("split.count", 0)) > 1:
        named = _SPLIT_NAME.fullmatch(path.name)
        if named is None:
            raise InputError(path, f"is one of {count} parts, but is not named like NAME-00001-of-{count:05}.gguf")
        paths = (path.with_name(f"{named[1]}-{number:05}-of-{named[2]}.gguf") for number in range(1, count + 1))
        parts = [parts[0] if other == path else _read_part(other) for other in paths]
    header = ModelHeader(str(path), parts[0].metadata, {k: v for part in parts for k, v in part.tensors.items()})
    if not (header.number("block_count") and any(name.startswith("blk.") for name in header.tensors)):
        raise InputError(path, "is a GGUF file, but not of a language model")
    return header


def _read_part(path: Path) -> _Part:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise InputError(path, "is not a GGUF file")
        reader = _HeaderReader(path)
        metadata = {name: field.contents() for name, field in reader.fields.items() if field.types}
        return _Part(metadata, _tensors(path, reader))
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}") from None
    except (ValueError, IndexError, KeyError, OverflowError, RecursionError, struct.error):
        raise InputError(path, "its GGUF header is cut short or damaged, or of an unknown version") from None


def _tensors(path: Path, reader: _HeaderReader) -> dict[str, Tensor]:
    """A tensor of a fork's own type reaches to the next one."""
    fields = sorted(reader.tensor_fields, key=lambda field: int(field.parts[5][0]))
    starts = [int(reader.data_offset) + int(field.parts[5][0]) for field in fields]
    tensors, end = {}, 0
    for field, start, following in zip(fields, starts, [*starts[1:], None], strict=False):
        dimensions, type_id = tuple(field.parts[3].tolist()), int(field.parts[4][0])
        room = (following or len(reader.data)) - start
        name, size = _sized(type_id, dimensions) or (f"type_{type_id}", max(room, 1))
        if following and not room - int(reader.alignment) < size <= room:
            name, size = f"type_{type_id}", room
        tensors[field.name], end = Tensor(size, name, dimensions), start + size
    if end > len(reader.data):
        raise InputError(path, f"is cut short: it has {len(reader.data):,} bytes, and its tensors need {end:,}")
    return tensors


def _sized(type_id: int, dimensions: tuple[int, ...]) -> tuple[str, int] | None:
    for kind, (block_size, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        if kind == type_id:
            return kind.name.lower(), math.prod(dimensions) // block_size * block_bytes
    return None
