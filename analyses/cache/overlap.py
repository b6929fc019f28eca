"""How much of the time spent uploading experts was hidden behind compute."""

from collections.abc import Iterator

import polars as pl

from moetrace.analyses.cache.situation import PREFETCH_KERNEL, UPLOAD_KERNEL
from moetrace.analyses.frames import Frames
from moetrace.analyses.verdicts import Finding

_SMALLEST_EXPERT_BYTES = 16 << 10  # smaller copies are inputs and ids
_GPU = ("pid", "device")
_SPAN = (*_GPU, "start_ns", (pl.col("start_ns") + pl.col("duration_ns")).alias("end_ns"))


def findings(frames: Frames) -> Iterator[Finding]:
    """Copies before the first step load the model. The router's own guess is overhead, so it hides nothing."""
    name = pl.col("short_name")
    is_upload = name.is_in([UPLOAD_KERNEL, PREFETCH_KERNEL])
    is_overhead = name.str.starts_with("moetrace_cache_") | name.is_in(["moetrace_router", "moetrace_top_k"])
    compute = frames.kernels.filter(~is_overhead).select(_SPAN)
    first_step = frames.steps["start_ns"].min() or compute["start_ns"].min()
    if first_step is None:
        return
    copies = frames.copies.filter(
        pl.col("kind") == "host_to_device", pl.col("bytes") >= _SMALLEST_EXPERT_BYTES, pl.col("start_ns") >= first_step
    )
    uploads = pl.concat([copies.select(_SPAN), frames.kernels.filter(is_upload).select(_SPAN)])
    steady = frames.steps.filter("steady", pl.col("end_ns").is_not_null()).height
    if steady:
        uploads = _of_steady_steps(uploads, frames.steps)
    upload_ns = _covered_ns(uploads)
    if not upload_ns:
        return
    hidden_ns = upload_ns + _covered_ns(compute) - _covered_ns(pl.concat([uploads, compute]))
    message = f"In {steady:,} steady step{'s' * (steady > 1)}, uploads" if steady else "Uploads"
    message += f" took {upload_ns / 1e6:,.1f} ms, and {hidden_ns / upload_ns:.0%} of that was hidden behind compute."
    figures = {"upload_ns": upload_ns, "hidden_ns": hidden_ns, "hidden_share": hidden_ns / upload_ns}
    yield Finding("upload_overlap", message, figures=dict(figures))


def _of_steady_steps(uploads: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """An upload serves the next step to end. A prompt's would otherwise outweigh those of decode."""
    ends = steps.select("pid", "steady", step_end_ns="end_ns").drop_nulls("step_end_ns").sort("step_end_ns")
    served = uploads.sort("start_ns").join_asof(
        ends, left_on="start_ns", right_on="step_end_ns", by="pid", strategy="forward", check_sortedness=False
    )
    return served.filter("steady").select(uploads.columns)


def _covered_ns(spans: pl.DataFrame) -> int:
    """The time in which at least one span is open, summed over GPUs."""
    reached = pl.col("end_ns").cum_max().shift().over(_GPU)
    fresh = (pl.col("end_ns") - pl.max_horizontal("start_ns", reached)).clip(lower_bound=0)
    return int(spans.sort("start_ns").select(fresh.sum()).item())
