"""The time of prompts and of generation by its parts, the rates behind them, and what the shares leave out."""

from collections.abc import Iterator

from moetrace.analyses.costs.bottlenecks import MIB, bottleneck, experts_read, parts
from moetrace.analyses.frames import Frames
from moetrace.analyses.passes import PhaseCost, phases
from moetrace.analyses.run import read_run
from moetrace.analyses.verdicts import Conclusions, Finding
from moetrace.analyses.wording import counted, duration, listed, percent, size

_NOTABLE_SHARE, _LEAST_SHARE = 1 / 3, 0.01
_HOST_TIMED = "These times are the host's: the GPU's part is the time spent starting its work and waiting for it."


def conclusions(frames: Frames) -> Conclusions:
    if frames.passes["upload_bytes"].count() == 0:
        return Conclusions()
    costs = phases(frames).values()
    analyses = (_shares, _uploads, _cpu_bandwidth, _first_use, _draft)
    findings = [finding for cost in costs for analysis in analyses if (finding := analysis(frames, cost))]
    return Conclusions(
        findings=(*findings, *_unattributed(frames)), bottlenecks=tuple(bottleneck(frames, cost) for cost in costs)
    )


def _shares(frames: Frames, cost: PhaseCost) -> Finding:
    shares = sorted(cost.shares.items(), key=lambda part: (part[0] == "launch", -part[1]))
    divided = listed(f"{parts(cost)[cause]} {percent(share)}" for cause, share in shares if share >= _LEAST_SHARE)
    passes = counted(cost.passes, "pass", "passes")
    message = f"In {_name(cost)}, {passes} through the model took {duration(cost.seconds * 1e9)} once warm: {divided}."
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


def _uploads(frames: Frames, cost: PhaseCost) -> Finding | None:
    if not (cost.upload_bytes_s and cost.upload_bytes_per_token):
        return None
    memory = {True: "pageable", False: "pinned", None: None}[cost.pageable]
    message = (
        f"In {_name(cost)}, {size(cost.upload_bytes / MIB)} of experts went to the GPU at "
        f"{cost.upload_bytes_s / 1e9:.1f} GB/s{f' from {memory} memory' if memory else ''}: "
        f"{cost.upload_bytes_per_token / MIB:,.1f} MiB for each token."
    )
    names = ("phase", "upload_bytes", "upload_bytes_s", "upload_bytes_per_token", "upload_bytes_per_pass")
    figures = {name: getattr(cost, name) for name in names} | {"memory": memory}
    return Finding("expert_uploads", message, notable=False, figures=figures)


def _cpu_bandwidth(frames: Frames, cost: PhaseCost) -> Finding | None:
    """A prompt's experts are bound by arithmetic, not by memory."""
    if cost.phase == "prompt" or not (cost.width and cost.cpu_expert_layers and cost.cpu_s_per_pass):
        return None
    if not (read := experts_read(frames, cost.width)):
        return None
    rate, whole_layers = read.mib * MIB / cost.cpu_s_per_pass, read_run(frames).placement.cpu_blocks
    needs = "a token needs" if cost.width == 1 else f"{cost.width} tokens need"
    message = (
        f"The CPU takes {duration(cost.cpu_s_per_pass * 1e9)} for the experts that {needs}"
        f"{' and the rest of its layers' if whole_layers else ''}, so its reading speed is {read.how_sure} "
        f"{rate / 1e9:.0f} GB/s. "
        "If that is near what your RAM can do, more threads will not help."
    )
    figures = {"bytes_per_pass": read.mib * MIB, "width": cost.width, "cpu_bytes_s": rate}
    return Finding("cpu_bandwidth", message, notable=cost.cause == "cpu" and not whole_layers, figures=dict(figures))


def _first_use(frames: Frames, cost: PhaseCost) -> Finding | None:
    if cost.first_use_s <= _LEAST_SHARE * cost.seconds:
        return None
    message = (
        f"In {_name(cost)}, {duration(cost.first_use_s * 1e9)} went to loading GPU kernels on first use, beside "
        f"{duration(cost.seconds * 1e9)} of steady work. It is paid once: time a later request."
    )
    notable = cost.first_use_s > _NOTABLE_SHARE * cost.seconds and bool(frames.timings.height)
    figures: dict[str, float | int | str | None] = {"phase": cost.phase, "first_use_ns": round(cost.first_use_s * 1e9)}
    return Finding("first_use", message, notable=notable, figures=figures)


def _draft(frames: Frames, cost: PhaseCost) -> Finding | None:
    if cost.phase == "prompt" or not cost.draft_share:
        return None
    message = (
        f"The draft model takes {percent(cost.draft_share)} of generation's time. The rest is the model's, which "
        f"checks {counted(cost.width or 1, 'token')} at a time."
    )
    return Finding("draft_time", message, figures={"share": cost.draft_share, "width": cost.width})


def _name(cost: PhaseCost) -> str:
    return "prompts" if cost.phase == "prompt" else "generation"


def _unattributed(frames: Frames) -> Iterator[Finding]:
    all_ns = sum(int(work["duration_ns"].sum()) for work in (frames.kernels, frames.hidden_graphs))
    outside_ns, unsized = all_ns - int(frames.passes["kernel_ns"].sum()), frames.passes["width"].null_count()
    missed = [f"{duration(outside_ns)} of kernels in no whole pass"] * (outside_ns > 0)
    missed += [f"{counted(unsized, 'pass', 'passes')} of unknown width"] * (unsized > 0)
    if missed:
        notable = outside_ns > _NOTABLE_SHARE * all_ns or unsized > _NOTABLE_SHARE * frames.passes.height
        figures: dict[str, float | int | str | None] = {"kernel_ns": outside_ns, "passes": unsized}
        yield Finding("unattributed", f"The shares leave out {listed(missed)}.", notable=notable, figures=figures)
