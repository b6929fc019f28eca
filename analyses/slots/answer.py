"""All that `moetrace slots` says of one routing trace."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import polars as pl

from moetrace.analyses.slots import routing
from moetrace.analyses.slots.budget import Plan, plans
from moetrace.analyses.slots.simulator import Simulator, usual_sizes


class Rates(NamedTuple):
    cpu_gb_s: float
    link_gb_s: float


@dataclass(frozen=True)
class Answer:
    """`enough` is `exact` unless sizes were given. `layers` and `fixed_set` are at `shown_slots`."""

    target: float
    enough: dict[str, int | None]
    exact: bool
    n_experts: int
    rows: pl.DataFrame
    shown_slots: int
    layers: pl.DataFrame
    widths: pl.DataFrame
    fixed_set: dict[int, list[int]] | None
    fixed_elsewhere: bool
    vram_bytes: int | None
    rates: Rates
    plans: list[Plan]

    @property
    def best(self) -> Plan:
        """Of those that a program takes."""
        return min((plan for plan in self.plans if plan.args), key=lambda plan: plan.ms_per_token)

    def to_dict(self) -> dict[str, Any]:
        budget = {"vram_bytes": self.vram_bytes, **self.rates._asdict(), "plans": list(map(asdict, self.plans))}
        return {
            "schema": 1,
            "target_hit_rate": self.target,
            "slots_for_target": self.enough,
            "rows": self.rows.to_dicts(),
            "layers": self.layers.to_dicts(),
            "widths": self.widths.to_dicts(),
            "fixed_set": self.fixed_set,
            "budget": budget | {"args": self.best.args} if self.plans else None,
        }


def answer(
    simulator: Simulator,
    sizes: Sequence[int] | None,
    policies: Sequence[str],
    target: float,
    vram_bytes: int | None,
    rates: Rates,
) -> Answer:
    routes, other = simulator.routes, simulator.chosen_on
    spent = [] if vram_bytes is None else plans(simulator, vram_bytes, rates.cpu_gb_s * 1e9, rates.link_gb_s * 1e9)
    enough = {
        policy: simulator.first_to_reach(sizes, policy, target) if sizes else simulator.fewest(policy, target)
        for policy in policies
    }
    tried = sizes or [*usual_sizes(routes), *filter(None, enough.values())]
    shown = next(filter(None, (*(plan.slots for plan in spent), *enough.values())), max(tried))
    fixed_set = None
    if "fixed" in policies:
        hottest = routing.hot_ranks(routes if other is None else other, routes).filter(pl.col("rank") < shown)
        fixed_set = dict(hottest.group_by("layer", maintain_order=True).agg("expert").rows())
    return Answer(
        target,
        enough,
        exact=not sizes,
        n_experts=routing.n_experts(routes),
        rows=simulator.totals(tried, policies),
        shown_slots=shown,
        layers=simulator.by_layer([shown], policies),
        widths=routing.by_width(routes),
        fixed_set=fixed_set,
        fixed_elsewhere=other is not None,
        vram_bytes=vram_bytes,
        rates=rates,
        plans=spent,
    )
