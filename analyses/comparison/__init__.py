"""Whether a change helped: speed-ups with intervals, what changed, and where the difference lies."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from moetrace.analyses.comparison import cautions
from moetrace.analyses.comparison.arms import Arm, timings
from moetrace.analyses.comparison.attribution import attribution
from moetrace.analyses.comparison.changes import changes, choices_made
from moetrace.analyses.comparison.rows import compared_rows
from moetrace.analyses.verdicts import Notice

__all__ = ["Arm", "Outcome", "compare_arms"]


class Outcome(NamedTuple):
    rows: pl.DataFrame
    changes: pl.DataFrame
    attribution: pl.DataFrame
    warnings: tuple[Notice, ...]


def compare_arms(base: Arm, variants: Sequence[Arm]) -> Outcome:
    """Holds each of at least one variant against the base."""
    base_timings, *variant_timings = timings([base, *variants])
    rows, changed, attributed = [], [], []
    warnings = list(cautions.about_input(base))
    for arm, timed in zip(variants, variant_timings, strict=True):
        rows.append(compared_rows(arm.name, base_timings, timed))
        changed.append(changes(base, arm, {name: (base_timings[name], timed[name]) for name in rows[-1]["name"]}))
        times, per_step = attribution(base, arm)
        attributed.append(times)
        warnings += [*cautions.about_input(arm), *cautions.about_rows(base, arm, (base_timings, timed), rows[-1])]
        warnings += [] if per_step else [cautions.TOTALS_ONLY]
    alone = {choices[0] for choices in map(choices_made, changed) if len(choices) == 1}
    design = [
        notice
        for arm, differences in zip(variants, changed, strict=True)
        for notice in cautions.about_design(base, arm, differences, alone)
    ]
    return Outcome(pl.concat(rows), pl.concat(changed), pl.concat(attributed), tuple(dict.fromkeys(design + warnings)))
