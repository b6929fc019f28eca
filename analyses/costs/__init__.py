"""What the paths cost: time by path and stage, idle time, width cliffs, stream-k, stalls and occupancy."""

from collections.abc import Callable

import polars as pl

from moetrace.analyses.costs import benchmarks, breakdown, gpus, idle, launches, stalls, stream_k, summaries, widths
from moetrace.analyses.frames import Frames
from moetrace.analyses.verdicts import Conclusions

__all__ = ["FRAMES", "conclusions"]

FRAMES: dict[str, Callable[[Frames], pl.DataFrame]] = {
    "gpu_time": breakdown.gpu_time,
    "idle_time": idle.idle_time,
    "step_times": widths.step_times,
    "cliffs": widths.cliffs,
    "stream_k": stream_k.stream_k,
    "device_load": gpus.device_load,
    "device_copies": gpus.device_copies,
    "stalls": stalls.stalls,
    "occupancy": launches.occupancy,
}


def conclusions(frames: Frames) -> Conclusions:
    traced, has_experts = not frames.kernels.is_empty(), not frames.decisions.is_empty()
    summarised = not (frames.kernel_summary.is_empty() and frames.api_summary.is_empty())
    analyses = (
        (breakdown, traced and has_experts),
        (stalls, traced and has_experts),
        (idle, traced and has_experts),
        (widths, True),
        (stream_k, True),
        (gpus, traced),
        (launches, (traced and has_experts) or not frames.profiled_launches.is_empty()),
        (summaries, summarised and not traced),
        (benchmarks, not frames.tables.is_empty()),
    )
    return sum((analysis.conclusions(frames) for analysis, applies in analyses if applies), Conclusions())
