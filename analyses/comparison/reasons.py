"""Why a phase got faster or slower: measured where both arms have passes, and otherwise from what changed."""

from collections import defaultdict
from collections.abc import Iterator
from math import log

import polars as pl

from moetrace.analyses.comparison.arms import Arm
from moetrace.analyses.comparison.circumstances import HOST_LAYERS, HOST_MEMORY, SPECULATION
from moetrace.analyses.passes import PhaseCost, phases
from moetrace.analyses.run import read_run
from moetrace.analyses.verdicts import Cause, Phase
from moetrace.analyses.wording import duration, listed

_SUBJECTS: dict[Phase, str] = {"prompt": "prompts", "generation": "generation"}
_CAUSES: dict[Cause, str] = {
    "upload": "uploads of experts go",
    "cpu": "the CPU's time goes",
    "gpu": "the GPU's kernels go",
    "launch": "launches and waits go",
}
_MOVED = log(1.2)
_PART = 0.2  # of the difference, to be named


def reasons(base: Arm, new: Arm, rows: pl.DataFrame, changed: pl.DataFrame) -> Iterator[str]:
    before, after = phases(base.frames), phases(new.frames)
    changes = {name: values for name, *values in changed.select("name", "base", "new").rows()}
    uploads = all(read_run(arm.frames).options.op_offload is not False for arm in (base, new))
    suspected = defaultdict(list)
    for phase, subject in _SUBJECTS.items():
        moved = rows.filter(pl.col("reading").str.contains("faster|slower"), phase=phase)["speedup"].log()
        if moved.is_empty() or abs(largest := max(moved, key=abs)) < _MOVED:
            continue
        rates = [costs[phase].tps or 0 if phase in costs else 0 for costs in (before, after)]
        if all(rates) and log(rates[1] / rates[0]) / largest > 0.5:
            yield f"Why, in {subject}: {'; '.join(_measured(before[phase], after[phase]))}."
        elif _is_hybrid(base, new) and (likely := list(_likely(phase, largest > 0, changes, uploads))):
            suspected["; ".join(likely)].append(subject)
    yield from (f"Likely why, in {listed(subjects)}: {text}." for text, subjects in suspected.items())


def _is_hybrid(*arms: Arm) -> bool:
    runs = [read_run(arm.frames) for arm in arms]
    return all(run.gpus != () for run in runs) and any(run.placement.some_on_host for run in runs)


def token_ns(cost: PhaseCost, cause: Cause) -> float:
    return cost.shares.get(cause, 0.0) * cost.seconds * 1e9 / cost.tokens


def _measured(before: PhaseCost, after: PhaseCost) -> Iterator[str]:
    differences = {cause: abs(token_ns(after, cause) - token_ns(before, cause)) for cause in _CAUSES}
    for cause in sorted(differences, key=lambda cause: -differences[cause]):
        if differences[cause] >= _PART * sum(differences.values()):
            times = (duration(ns) if (ns := token_ns(cost, cause)) else "nothing" for cost in (before, after))
            text = "{} from {} to {} a token".format(_CAUSES[cause], *times).replace("nothing a token", "nothing")
            yield text + (_uploads(before, after) if cause == "upload" else "")


def _uploads(before: PhaseCost, after: PhaseCost) -> str:
    """Whichever changed more: how fast they go, or how much there is to send."""
    if not (before.upload_bytes_s and after.upload_bytes_s):
        return ""
    amounts = [cost.upload_bytes / cost.tokens / 2**20 for cost in (before, after)]
    if abs(log(amounts[1] / amounts[0])) > abs(log(after.upload_bytes_s / before.upload_bytes_s)):
        return f", because each token needs {amounts[1]:.1f} MiB of them in place of {amounts[0]:.1f}"
    memory = {True: " from pageable memory", False: " from pinned memory", None: ""}
    return (
        f", because they run at {after.upload_bytes_s / 1e9:.1f} GB/s{memory[after.pageable]} in place of "
        f"{before.upload_bytes_s / 1e9:.1f} GB/s{memory[before.pageable]}"
    )


def _likely(phase: Phase, faster: bool, changes: dict[str, list[str]], uploads: bool) -> Iterator[str]:
    """Only a change that pulls the way that the speed went."""

    def grew(name: str) -> bool | None:
        values = changes.get(name, [])
        return int(values[1]) > int(values[0]) if values and all(str(v).isdecimal() for v in values) else None

    if grew(HOST_LAYERS) is (not faster):
        yield "{1} layers keep their experts in host memory in place of {0}".format(*changes[HOST_LAYERS])
    if phase != "prompt":
        if (drafts := changes.get(SPECULATION)) and (drafts[1] == "on") is not faster:
            yield "speculation costs more than it saves, since each drafted token reads its own experts on the CPU"
        return
    if not uploads:
        return
    memories = changes.get(HOST_MEMORY, [None, None])
    if memories[faster] == "pinned" and memories[not faster] in ("mapped", "pageable"):
        yield "experts are uploaded faster from pinned memory than from pageable"
    if memories[not faster] == "repacked":
        yield "repacked experts are never sent to the GPU"
    if grew("n_ubatch") is faster:
        yield "the experts in host memory are uploaded once for each ubatch, so wider ones need fewer uploads"
