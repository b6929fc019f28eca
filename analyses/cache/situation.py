"""A run together with the settings, and what follows from the two that more than one verdict needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from moetrace.analyses.cache.runs import CacheRun, Places
from moetrace.analyses.frames import Frames
from moetrace.analyses.run import Run, read_run
from moetrace.rules.environment import leading_integer
from moetrace.rules.expert_cache import ROUTER_VARIABLE, SLOTS_VARIABLE, outcome_name

UPLOAD_KERNEL = "moetrace_cache_upload"
PREFETCH_KERNEL = "moetrace_cache_prefetch"
ROUTER_KINDS = tuple(
    f"router_{kind}"
    for kind in (
        *("outcome", "awaiting", "draft", "staged", "unbound", "disabled"),
        *("coverage", "pairs", "totals", "note"),
    )
)
FAILURE_KINDS = ("failed_group", "failed_capability", "failed_coverage", "failed_stream", "failed_required")
_CACHE_KINDS = (*ROUTER_KINDS, *FAILURE_KINDS, "router_off", "fallback", "failed_call", "first_matmul", "pool")
_LOAD_KINDS = ("pool_grown", "unpinned", "l2_unpinned", "host", "lookahead_inert", "page_sample", "other", "unread")
# The last layer of a prompt runs on one row, so each dump counts a few decode ops even when nothing was decoded.
_STRAY_DECODE_OPS = 15


@dataclass(frozen=True)
class Situation:
    """`run` is one stretch of the cache's lines, and `process` what the whole capture says beside them."""

    run: CacheRun
    process: Run
    traced_top_k: int | None
    traced_uploads: int
    traced_prefetches: int

    @property
    def instrumented(self) -> bool:
        """Whether `moetrace run` made the log."""
        return any(message.detail == "moetrace" for message in self.run.said("load"))

    @cached_property
    def slots(self) -> int | None:
        given = (self.process.flags.get("--moe-expert-cache-size"), self.process.environment.get(SLOTS_VARIABLE))
        logged = self.run.number_in("pool", "slots_flag")
        return logged if logged is not None else next((leading_integer(text) for text in given if text), None)

    @property
    def top_k(self) -> int | None:
        return self.run.number_in("top_k") or self.traced_top_k

    @property
    def below_top_k(self) -> bool:
        return bool(self.slots and self.top_k and self.slots < self.top_k)

    @property
    def sizes_at(self) -> Places:
        return self.run.at("pool", "slots_flag", "top_k")

    @cached_property
    def cached_buffer(self) -> Places:
        buffers = [message for message in self.run.said("buffer") if "MoE_Cache" in (message.detail or "")]
        matmuls = [message for message in self.run.said("first_matmul") if message.count]
        return next((message.at for message in (*matmuls, *buffers, *self.run.said("pool"))), ())

    @cached_property
    def has_cache_lines(self) -> bool:
        run = self.run
        return bool(run["dumps"] or run.plans or run.said(*_CACHE_KINDS, *_LOAD_KINDS) or self.cached_buffer)

    @property
    def router_asked_for(self) -> bool:
        given = self.process.environment.get(ROUTER_VARIABLE) == "1" or "--moe-early-router" in self.process.flags
        return given or bool(self.run.said("router_flag"))

    @property
    def legacy_decode_ops(self) -> int:
        """0 when the few that there are can come from prompts alone."""
        ops = self.run["decode_ops"]
        one_step = 2 * self.run["registered"].largest
        return ops.sum if ops.largest > max(_STRAY_DECODE_OPS, one_step) or (self.instrumented and ops) else 0

    @cached_property
    def grouped_calls(self) -> int:
        """Decode executions of a layer that completed. The owners' counts come again in the aggregate line."""
        run = self.run
        # Generation E groups prompts too, and counts them as calls.
        planned = run["decode_grouped"] if run.generation == "E" else run["calls"]
        pairs = ((planned, run["completed"]), (run["owner_decode_grouped"], run["owner_completed"]))
        return max(min(calls.sum, done.sum) if done.lines else calls.sum for calls, done in pairs)

    @property
    def grouped_at(self) -> Places:
        return self.run.at("decode_grouped", "calls", "owner_decode_grouped")[:1] if self.grouped_calls else ()

    @cached_property
    def fallback_calls(self) -> int:
        """Decode executions of a layer that took the slower path. A legacy op is one of a layer's 2 or 3 tensors."""
        counted = (self.run[name].sum for name in ("fallback", "decode_staged", "owner_fallback"))
        return max(counted) or -(-self.legacy_decode_ops // 3)

    @cached_property
    def router_bound(self) -> Places:
        """Lines that show the early router at work, which it can be only in grouped decode."""
        working = [m for m in self.run.said("router_totals", "router_coverage", "router_pairs") if m.count]
        best = max(working, key=lambda message: (message.kind != "router_totals", message.count), default=None)
        return best.at if best else self.run.at("prefetch_calls", "owner_prefetch_calls")[:1]

    @property
    def grouped_ran(self) -> bool:
        return bool(self.grouped_calls or self.router_bound or self.traced_uploads)

    @property
    def decode_overflow(self) -> Places:
        return self.run.at("decode_overflow_ops") if self.legacy_decode_ops else ()

    def router_saw(self, outcome: str) -> Places:
        """The once-only message of a dormant router, which numbers outcomes as generation C does."""
        seen = (message for message in self.run.said("router_outcome") if message.count is not None)
        return next((message.at for message in seen if outcome_name(message.count or 0, "C") == outcome), ())


def read_situations(frames: Frames, runs: Sequence[CacheRun]) -> list[Situation]:
    top_k = frames.decisions["top_k"].drop_nulls().unique()
    kernels = frames.kernels["short_name"] if len(runs) == 1 else pl.Series(dtype=pl.String)
    uploads, prefetches = (int((kernels == name).sum()) for name in (UPLOAD_KERNEL, PREFETCH_KERNEL))
    return [
        Situation(run, read_run(frames), top_k[0] if len(top_k) == 1 else None, uploads, prefetches) for run in runs
    ]
