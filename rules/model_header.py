"""What a GGUF header says of a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tensor:
    bytes: int
    type: str
    dimensions: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class ModelHeader:
    file: str
    metadata: Mapping[str, Any]
    tensors: Mapping[str, Tensor]

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    def number(self, key: str, block: int | None = None) -> int | None:
        """`key` is without the architecture. Of a value given per block, that of `block`, or else the largest."""
        value = self.metadata.get(f"{self.architecture}.{key}")
        if isinstance(value, list) and all(isinstance(item, int) for item in value):
            value = value[block] if block is not None and block < len(value) else max(value, default=None)
        return int(value) if isinstance(value, int) else None
