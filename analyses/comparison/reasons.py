"""Why a phase got faster or slower: measured where both arms have passes, and otherwise from what changed."""

from collections import defaultdict
from collections.abc import Iterator
from math import exp, log

import polars as pl

from moetrace.analyses.comparison.arms import Arm
from moetrace.analyses.comparison.suspects import suspects
from moetrace.analyses.passes import PhaseCost, phases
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
    suspected = defaultdict(list)
    for phase, subject in _SUBJECTS.items():
        moved = rows.filter(pl.col("reading").str.contains("faster|slower"), phase=phase)["speedup"].log()
        if moved.is_empty() or abs(largest := max(moved, key=abs)) < _MOVED:
            continue
        rates = [costs[phase].tps or 0 if phase in costs else 0 for costs in (before, after)]
        if all(rates) and log(rates[1] / rates[0]) / largest > 0.5:
            yield f"Why, in {subject}: {'; '.join(_measured(before[phase], after[phase]))}."
        elif likely := suspects(base, new, phase, exp(largest), changed):
            suspected["; ".join(likely)].append(subject)
    yield from (f"Likely why, in {listed(subjects)}: {text}." for text, subjects in suspected.items())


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
