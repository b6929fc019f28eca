"""How to ask a producer for something.

`build` is the build number, or the oldest that the input allows. Where it is None, the spelling works on every build.
A wish is None where the producer may lack a way to ask for it.
"""

import string
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from moetrace.rules.flags.options import DEFAULT_BATCH, Options
from moetrace.rules.flags.reading import options_of, pick_flags
from moetrace.rules.flags.table import BY_SPELLING, BY_VARIABLE, IK
from moetrace.rules.flags.values import ALL_LAYERS, AUTO_LAYERS

OVERRIDES = ("--override-tensor", "--cpu-moe", "--n-cpu-moe")
_WITHOUT: dict[str, Any] = {
    "overrides": (),
    "n_gpu_layers": AUTO_LAYERS,
    "load_mode": "mmap",
    "op_offload": True,
    "offload_min_batch": 32,
    "kv_offload": True,
    "no_pinned": False,
    "no_host": False,
    "run_time_repack": False,
    "fused_moe": False,
    "draft_model": "",
    "spec_type": "none",
}


@dataclass(frozen=True)
class Wish:
    """Flags and variables to add, and flags and variables to take away."""

    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    drop: tuple[str, ...] = ()

    def __add__(self, other: "Wish") -> "Wish":
        return Wish(self.args + other.args, self.env | other.env, self.drop + other.drop)

    def options(self) -> Options:
        """What it changes. An option whose flag is dropped is at its default."""
        dropped = (flag.option for name in self.drop if (flag := BY_SPELLING.get(name) or BY_VARIABLE.get(name)))
        defaults = Options(**{option: _WITHOUT[option] for option in dropped if option in _WITHOUT})
        return defaults | options_of((setting.name, setting.text) for setting in pick_flags(self.args, self.env))


def no_mmap(producer: str | None, build: int | None) -> Wish:
    return Wish(("--load-mode", "none") if _surely_has("--load-mode", producer, build) else ("--no-mmap",))


def all_layers() -> Wish:
    return Wish(("-ngl", str(ALL_LAYERS)))


def host_layers(count: int, producer: str | None, build: int | None) -> Wish:
    """The experts of `count` blocks in host memory, in place of any other override. llama.cpp counts dense blocks."""
    if _surely_has("--n-cpu-moe", producer, build):
        return Wish(("--n-cpu-moe", str(count)), drop=OVERRIDES[:2])
    return host_blocks(range(count))


def host_blocks(blocks: Iterable[int]) -> Wish:
    """The experts of just these blocks in host memory."""
    pattern = numbers_pattern(blocks)
    return Wish(("-ot", rf"blk\.({pattern})\.ffn_.*_exps=CPU"), drop=OVERRIDES[1:]) if pattern else Wish(drop=OVERRIDES)


def ubatch(size: int, n_batch: int | None = None) -> Wish:
    """With `-b` where the batch would cap it."""
    return Wish(("-ub", str(size), *(("-b", str(size)) if size > (n_batch or DEFAULT_BATCH) else ())))


def offload(allowed: bool, producer: str | None, build: int | None) -> Wish | None:
    if allowed:
        return Wish(drop=("--offload-policy" if producer == IK else "--no-op-offload",))
    if producer == IK:
        return Wish(("-op", "-1,0")) if _surely_has("-op", producer, build) else None
    return Wish(("--no-op-offload",)) if _surely_has("--no-op-offload", producer, build) else None


def offload_from(
    width: int, producer: str | None, build: int | None, n_experts: int | None = None, top_k: int | None = None
) -> Wish | None:
    """Offload of passes at least about this wide. ik counts tokens per expert, so it needs the model's shape."""
    if producer != IK:
        name = "GGML_OP_OFFLOAD_MIN_BATCH"
        return Wish(env={name: str(width)}) if _surely_has(name, producer, build) else None
    if not (n_experts and top_k and _surely_has("-cuda", producer, build)):
        return None
    return Wish(("-cuda", f"offload-batch-size={max(1, width * top_k // n_experts)}"))


def no_speculation() -> Wish:
    return Wish(drop=("--model-draft", "--hf-repo-draft", "--spec-type", "--multi-token-prediction"))


def _surely_has(spelling: str, producer: str | None, build: int | None) -> bool:
    return producer not in (None, "unknown") and BY_SPELLING[spelling].exists_in(producer, build or 0)


def numbers_pattern(numbers: Iterable[int]) -> str:
    """`[3-9]|[12][0-9]|30` for 3 to 30."""
    decades = {tens: _digits(n % 10 for n in some) for tens, some in groupby(sorted(numbers), lambda n: n // 10)}
    parts = []
    for (ones, alone), alike in groupby(decades, lambda tens: (decades[tens], None if 0 < tens < 10 else tens)):
        parts.append(f"{_digits(alike) if alone is None else alone or ''}{ones}")
    return "|".join(parts)


def _digits(digits: Iterable[int]) -> str:
    text = "".join(map(str, digits))
    return (
        text
        if len(text) == 1
        else f"[{text[0]}-{text[-1]}]"
        if len(text) > 2 and text in string.digits
        else f"[{text}]"
    )
