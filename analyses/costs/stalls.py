"""The stalls of `sync_fallback`, kept apart from a host that merely waits for the GPU."""

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.verdicts import Conclusions, Evidence, Finding
from moetrace.analyses.wording import counted, duration, percent

FALLBACK, WAITING = "sync_fallback", "waiting_for_gpu"
SYNC_CALLS = ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize", "cuStreamSynchronize")
SCHEMA = pl.Schema(
    {"cause": pl.String, "executions": pl.Int64, "syncs": pl.Int64, "host_ns": pl.Int64, "gpu_idle_ns": pl.Int64}
)

_END = pl.col("start_ns") + pl.col("duration_ns")


def stalls(frames: Frames) -> pl.DataFrame:
    """Per cause, the host's time in synchronisations; for the fallback also the GPU time that is lost."""
    if frames.kernels.is_empty():
        return SCHEMA.to_frame()
    calls = frames.api_calls.lazy().filter(pl.col("name").is_in(SYNC_CALLS))
    syncs = calls.select("pid", "name", "duration_ns", returned_ns=_END).collect()
    rows: list[tuple[str, int | None, int, int, int | None]] = []
    if FALLBACK in frames.decisions["path"] and not (windows := _fallback_windows(frames)).is_empty():
        # The fallback's two waits on its stream return between the previous kernel's end and its own first's start.
        syncs = syncs.sort("returned_ns").join_asof(
            windows.sort("start_ns"),
            left_on="returned_ns",
            right_on="start_ns",
            by="pid",
            strategy="forward",
            check_sortedness=False,
        )
        inside = (pl.col("returned_ns") >= pl.col("drained_ns")) & pl.col("name").str.contains("Stream", literal=True)
        inside = inside.fill_null(False)
        own, syncs = syncs.filter(inside), syncs.filter(~inside)
        rows.append(
            (FALLBACK, windows.height, own.height, int(own["duration_ns"].sum()), int(windows["idle_ns"].sum()))
        )
    if syncs.height:
        rows.append((WAITING, None, syncs.height, int(syncs["duration_ns"].sum()), None))
    return pl.DataFrame(rows, schema=SCHEMA, orient="row")


def _fallback_windows(frames: Frames) -> pl.DataFrame:
    """Each timed fallback, from the end of the GPU's previous kernel to the end of its own last."""
    ends = frames.kernels.select("pid", "device", drained_ns=_END).sort("drained_ns")
    return (
        frames.executions.filter(pl.col("path") == FALLBACK, pl.col("gpu_ns") > 0)
        .select("pid", "device", "start_ns", "end_ns", "gpu_ns")
        .sort("start_ns")
        .join_asof(ends, left_on="start_ns", right_on="drained_ns", by=["pid", "device"], check_sortedness=False)
        .with_columns(pl.col("drained_ns").fill_null(pl.col("start_ns")))
        .with_columns(idle_ns=(pl.col("end_ns") - pl.col("drained_ns") - pl.col("gpu_ns")).clip(0))
    )


def conclusions(frames: Frames) -> Conclusions:
    causes = {row["cause"]: row for row in stalls(frames).to_dicts()}
    findings = []
    if fallback := causes.get(FALLBACK):
        first = frames.decisions.filter(pl.col("path") == FALLBACK)
        gpu_ns = int(first["gpu_ns"].sum())
        message = (
            f"sync_fallback leaves the GPU idle for {duration(fallback['gpu_idle_ns'])} in "
            f"{counted(fallback['executions'], 'execution')}, {percent(_idle_share(fallback['gpu_idle_ns'], gpu_ns))} "
            "of their time, while the host sorts tokens and launches one matmul per expert."
        )
        if not first["steady"].any():
            message += " None is in steady work, and first use also loads the kernels."
        evidence = tuple(Evidence(*row) for row in first.select("file", "line").drop_nulls("file").head(1).rows())
        figures = {name: fallback[name] for name in ("executions", "syncs", "host_ns", "gpu_idle_ns")}
        findings.append(Finding("sync_fallback_stall", message, figures=figures, evidence=evidence))
    if waiting := causes.get(WAITING):
        awaited = "for uploads and kernels" if frames.passes["upload_bytes"].sum() else "for the GPU's results"
        message = (
            f"The host spends {duration(waiting['host_ns'])} in {counted(waiting['syncs'], 'synchronisation')} that "
            f"only wait {awaited}, and cost no time of their own."
        )
        figures = {name: waiting[name] for name in ("syncs", "host_ns")}
        findings.append(Finding("host_waits", message, notable=False, figures=figures))
    return Conclusions(findings=tuple(findings))


def _idle_share(idle_ns: int, gpu_ns: int) -> float:
    return idle_ns / max(idle_ns + gpu_ns, 1)
