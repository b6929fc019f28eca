"""The two inputs of every rule: an expert matmul, and the process that runs it."""

from dataclasses import dataclass, field

from moetrace.rules.devices import Device
from moetrace.rules.environment import Switches
from moetrace.rules.ggml_types import is_quantized
from moetrace.rules.producers import LUCEBOX, Producer


@dataclass(frozen=True)
class Node:
    """One MUL_MAT_ID. `rows` and `k` are the output and input length of one expert; ggml's lines omit them."""

    type: str
    width: int
    top_k: int
    n_experts: int | None = None
    ne11: int = 1
    rows: int | None = None
    k: int | None = None
    fused: bool = False

    @property
    def pairs(self) -> int:
        return self.width * self.top_k

    @property
    def quantized(self) -> bool:
        return is_quantized(self.type)


@dataclass(frozen=True)
class Setup:
    device: Device
    switches: Switches = field(default_factory=Switches)
    producer: Producer = LUCEBOX
