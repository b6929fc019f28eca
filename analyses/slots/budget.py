"""Ways to spend some VRAM on experts: whole layers, a cache in every layer, or a fixed set."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from moetrace.analyses.slots.routing import TURN, n_experts, top_k
from moetrace.analyses.slots.simulator import Simulator
from moetrace.rules.errors import MoetraceError

_MIB = 2**20


@dataclass(frozen=True)
class Plan:
    """What the GPU lacks is read by the CPU or uploaded, `missed_by`. `ms_per_token` is the time of that alone.

    `args` is None where no program is known to take the plan.
    """

    plan: str
    gpu_layers: int | None
    slots: int | None
    gpu_bytes: int
    missed_by: Literal["cpu", "upload"]
    bytes_per_token: float
    ms_per_token: float
    args: tuple[str, ...] | None
    program: str | None


def plans(simulator: Simulator, vram_bytes: int, cpu_bytes_s: float, link_bytes_s: float) -> list[Plan]:
    """Whole layers come first. A cache is left out where it is too small for one token, or needless."""
    routes = simulator.routes
    if routes["bytes"].has_nulls():
        raise MoetraceError("a VRAM budget needs the size of an expert: give --expert-mib, or add a bytes column")
    experts, k = n_experts(routes), top_k(routes)
    tokens = routes.height / k / routes["layer"].n_unique()
    layers = routes.unique([*TURN, "expert"]).group_by("layer").agg(pl.max("bytes"), read=pl.len() * pl.max("bytes"))
    # --n-cpu-moe counts from block 0, so the last layers stay.
    layers = layers.sort("layer").with_columns(stays=pl.col("bytes").cum_sum(reverse=True) <= vram_bytes // experts)
    kept, left = layers.filter("stays"), layers.filter(~pl.col("stays"))
    read = int(left["read"].sum()) / tokens
    flag = ("--n-cpu-moe", str(left["layer"][-1] + 1 if left.height else 0))
    size = int(kept["bytes"].sum()) * experts
    found = [Plan("layers", kept.height, None, size, "cpu", read, 1e3 * read / cpu_bytes_s, flag, "llama.cpp")]
    slots = vram_bytes // max(int(layers["bytes"].sum()), 1)
    if left.is_empty() or slots == 0:
        return found
    size = slots * int(layers["bytes"].sum())
    missed = dict(simulator.totals([slots], ("protected-lru", "lfu", "fixed")).select("policy", "upload_bytes").rows())
    caches = (
        (
            "protected-lru",
            ("--cpu-moe", "-lm", "none", "--moe-cache-mib", str(-(-size // _MIB))),
            "llama.cpp after b10547",
        ),
        ("lfu", ("--moe-expert-cache-size", str(slots)), "GenerelSchwerz/llama.cpp"),
    )
    for policy, args, program in caches if slots >= k else ():
        sent = missed[policy] / tokens
        found.append(Plan(policy, None, slots, size, "upload", sent, 1e3 * sent / link_bytes_s, args, program))
    read = missed["fixed"] / tokens
    return [*found, Plan("fixed", None, slots, size, "cpu", read, 1e3 * read / cpu_bytes_s, None, None)]
