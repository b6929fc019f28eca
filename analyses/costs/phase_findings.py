"""What each phase waits for, in the user's words, and the figures behind that."""

from collections.abc import Iterator

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.passes import PhaseCost, phases
from moetrace.analyses.run import read_run
from moetrace.analyses.verdicts import Bottleneck, Cause, Conclusions, Finding
from moetrace.analyses.wording import counted, duration, listed, percent, size

_MIB = 2**20
_SECOND_SHARE = 0.25  # from which the next cause is worth naming
_NOTABLE_SHARE, _LEAST_SHARE = 0.2, 0.01
_PARTS: dict[Cause, str] = {"cpu": "the CPU", "upload": "uploads", "gpu": "GPU kernels", "launch": "the rest"}
_HOST_TIMED = "These times are the host's: the GPU's part is the time spent starting its work and waiting for it."


def conclusions(frames: Frames) -> Conclusions:
    if frames.passes["upload_bytes"].count() == 0:
        return Conclusions()
    costs = list(phases(frames).values())
    read_mib = _read_per_token(frames, costs)
    findings = [finding for cost in costs for finding in _findings(cost, read_mib)]
    return Conclusions(
        findings=(*findings, *_unattributed(frames)),
        bottlenecks=tuple(
            Bottleneck(cost.phase, cost.cause, cost.shares[cost.cause], "derived", _summary(cost, read_mib))
            for cost in costs
        ),
    )


def _summary(cost: PhaseCost, read_mib: float | None) -> str:
    """Reads on from "Prompts" or "Generation"."""
    wait, their = ("wait", "their") if cost.phase == "prompt" else ("waits", "its")
    share = f"{percent(cost.shares[cost.cause])} of {their} time"
    match cost.cause:
        case "upload":
            said = f"{wait} for uploads, {share}: {_sent(cost)}"
        case "cpu":
            said = f"{wait} for the CPU, {share}{_cpu_work(cost, read_mib)}"
        case "gpu":
            untimed = " and the uploads to it" if cost.upload_bytes and not cost.upload_bytes_s else ""
            said = f"{wait} for the GPU{untimed}, {share}{' as the host sees it' if cost.host_timed else ''}"
        case "launch":
            said = f"{wait} for the host to start GPU work, {share}{'' if cost.host_timed else ' under the profiler'}"
    others = ((cause, share) for cause, share in cost.shares.items() if cause not in (cost.cause, "launch"))
    second, share_of_second = max(others, key=lambda other: other[1])
    if share_of_second < _SECOND_SHARE:
        return said
    short = second == "cpu" and cost.phase == "prompt" and cost.upload_bytes
    return f"{said}; {percent(share_of_second)} goes to {_PARTS[second]}{', for short batches' if short else ''}"


def _sent(cost: PhaseCost) -> str:
    batch = "each token" if cost.width == 1 else f"each batch of {cost.width:,} tokens" if cost.width else "each batch"
    if cost.dense_upload_bytes > cost.upload_bytes:
        return f"{batch} sends the weights of the CPU's layers to the GPU again"
    memory = {True: " from pageable memory", False: " from pinned memory", None: ""}[cost.pageable]
    rate = f" at {cost.upload_bytes_s / 1e9:.1f} GB/s" if cost.upload_bytes_s else ""
    return f"{batch} sends {size(cost.upload_bytes_per_pass / _MIB)} of experts to the GPU again,{memory}{rate}"


def _cpu_work(cost: PhaseCost, read_mib: float | None) -> str:
    if cost.phase == "prompt" and cost.upload_bytes:
        return ": batches too short to be sent to the GPU run their experts there"
    if not cost.cpu_expert_layers:
        return ""
    runs = f": it runs the experts of {counted(cost.cpu_expert_layers, 'layer')}"
    if cost.width != 1:
        return f"{runs}, {counted(cost.width, 'token')} at a time" if cost.width else runs
    return f"{runs}, reading about {size(read_mib)} for each token" if read_mib else runs


def _read_per_token(frames: Frames, costs: list[PhaseCost]) -> float | None:
    """The MiB of experts that the CPU reads for one token. A full batch uploads nearly every expert of its layers."""
    run = read_run(frames)
    top_k = run.model.top_k or frames.decisions["top_k"].min()
    n_experts = run.model.n_experts or frames.decisions["n_experts"].max()
    if not (isinstance(top_k, int) and isinstance(n_experts, int)):
        return None
    host_mib = None
    for cost in costs:
        if (
            not host_mib
            and cost.upload_layers
            and cost.host_expert_layers
            and (cost.width or 0) * top_k >= 16 * n_experts
        ):
            host_mib = cost.upload_bytes_per_pass / _MIB * cost.host_expert_layers / cost.upload_layers
    return host_mib * top_k / n_experts if host_mib else None


def _findings(cost: PhaseCost, read_mib: float | None) -> Iterator[Finding]:
    yield _shares(cost)
    if cost.upload_bytes_s and cost.upload_bytes_per_token:
        memory = {True: "pageable", False: "pinned", None: None}[cost.pageable]
        message = (
            f"In {_name(cost)}, {size(cost.upload_bytes / _MIB)} of experts went to the GPU at "
            f"{cost.upload_bytes_s / 1e9:.1f} GB/s{f' from {memory} memory' if memory else ''}: "
            f"{cost.upload_bytes_per_token / _MIB:,.1f} MiB for each token."
        )
        names = ("phase", "upload_bytes", "upload_bytes_s", "upload_bytes_per_token", "upload_bytes_per_pass")
        figures = {name: getattr(cost, name) for name in names} | {"memory": memory}
        yield Finding("expert_uploads", message, notable=False, figures=figures)
    if read_mib and cost.width == 1 and cost.cpu_expert_layers and cost.cpu_s_per_pass:
        rate = read_mib * _MIB / cost.cpu_s_per_pass
        message = (
            f"The CPU takes {duration(cost.cpu_s_per_pass * 1e9)} for the {size(read_mib)} of experts that a token "
            f"needs: {rate / 1e9:.0f} GB/s. Near your memory's bandwidth, more threads will not help."
        )
        figures = {"bytes_per_token": read_mib * _MIB, "cpu_bytes_s": rate}
        yield Finding("cpu_bandwidth", message, notable=cost.cause == "cpu", figures=figures)
    if cost.first_use_s > _LEAST_SHARE * cost.seconds:
        message = (
            f"In {_name(cost)}, another {duration(cost.first_use_s * 1e9)} went to loading GPU kernels on first use. "
            "That is paid once, and is left out of the shares."
        )
        figures = {"phase": cost.phase, "first_use_ns": round(cost.first_use_s * 1e9)}
        yield Finding("first_use", message, notable=cost.first_use_s > _NOTABLE_SHARE * cost.seconds, figures=figures)
    if cost.phase == "generation" and cost.draft_share:
        message = (
            f"The draft model takes {percent(cost.draft_share)} of generation, and the model the rest, to check "
            f"{counted(cost.width or 1, 'token')} at a time."
        )
        yield Finding("draft_time", message, figures={"share": cost.draft_share, "width": cost.width})


def _shares(cost: PhaseCost) -> Finding:
    shares = sorted(cost.shares.items(), key=lambda part: (part[0] == "launch", -part[1]))
    names = _PARTS | ({"gpu": "the GPU"} if cost.host_timed else {})
    parts = listed(f"{names[cause]} {percent(share)}" for cause, share in shares if share >= _LEAST_SHARE)
    passes = counted(cost.passes, "pass", "passes")
    message = f"In {_name(cost)}, {passes} through the model took {duration(cost.seconds * 1e9)}: {parts}."
    waits = cost.between_s > _NOTABLE_SHARE * (cost.seconds + cost.between_s) and cost.phase == "generation"
    if cost.between_s > _LEAST_SHARE * cost.seconds:
        message += f" Between them the program spent {duration(cost.between_s * 1e9)} on sampling and its own work."
    figures: dict[str, float | int | str | None] = {f"{cause}_share": share for cause, share in shares}
    figures |= {name: getattr(cost, name) for name in ("phase", "passes", "tokens", "seconds", "between_s")}
    waited = cost.host_timed and cost.shares["gpu"] > 0
    message += f" {_HOST_TIMED}" if waited else ""
    return Finding(
        f"{cost.phase}_time", message, notable=waits or (waited and cost.phase == "generation"), figures=figures
    )


def _name(cost: PhaseCost) -> str:
    return "prompts" if cost.phase == "prompt" else "generation"


def _unattributed(frames: Frames) -> Iterator[Finding]:
    all_ns = frames.kernels["duration_ns"].sum() + frames.hidden_graphs["duration_ns"].sum()
    outside = int(all_ns - frames.passes["kernel_ns"].sum())
    unsized = frames.passes.filter(pl.col("width").is_null()).height
    if outside > 0 or unsized:
        message = (
            f"The shares leave out {duration(outside)} of kernels in a pass that began before the trace, and "
            f"{counted(unsized, 'pass', 'passes')} of unknown width."
        )
        notable = outside > _NOTABLE_SHARE * all_ns or unsized > _NOTABLE_SHARE * frames.passes.height
        yield Finding("unattributed", message, notable=notable, figures={"kernel_ns": outside, "passes": unsized})
