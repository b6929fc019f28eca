"""The prior for a run, from what its input says of the model, the producer, the GPU and the link."""

import math

import polars as pl

from moetrace.analyses.prediction.baselines import Baseline
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.costs.priors import FASTEST_LINK, USUAL, Belief, Prior
from moetrace.rules.flags import Options
from moetrace.rules.flags.table import IK
from moetrace.rules.known_models import widest_link
from moetrace.rules.offload import DEFAULT_MIN_BATCH, offload_width, uploads_only_used_experts

_EXACT = 1e-3
_MEASURED_LINK = 0.2  # uploads of experts ran 21% to 24% faster than a plain copy on the H100
# The experts per used expert of common models, which ik multiplies its offload setting by.
_USUAL_RULES: dict[float, float] = {4: 0.03, 8: 0.08, 16: 0.45, 32: 0.34, 48: 0.1}


def prior_of(baseline: Baseline, links: pl.DataFrame) -> Prior:
    config = baseline.config
    shape = config.shape
    beliefs = _of_link(baseline.gpu_name, links)
    if shape.size:
        beliefs["size"] = Belief(1, _EXACT)
    if shape.n_layers:
        beliefs["layers"] = Belief(shape.n_layers, _EXACT)
    elif shape.parameters:
        beliefs["layers"] = Belief(8 * (shape.parameters / 1e9) ** (1 / 3), 0.45)
    if shape.n_experts and shape.top_k:
        beliefs["sparsity"] = Belief(shape.top_k / shape.n_experts, _EXACT)
    if config.build:
        only_used = uploads_only_used_experts(config.options, config.producer, config.build)
        beliefs["unused_uploaded"] = Belief(_EXACT if only_used else 1 / _EXACT, _EXACT)
    if config.producer == IK:  # it has matrix-matrix kernels for the CPU
        beliefs["cpu_operation"] = USUAL["cpu_operation"]._replace(median=USUAL["cpu_operation"].median / 2.5)
    return Prior(shape.expert_bytes, shape.other_bytes, shape.bytes_per_weight, beliefs, _offload_rules(config))


def _of_link(gpu: str | None, links: pl.DataFrame) -> dict[str, Belief]:
    if links.height:
        pageable, pinned = (1 / links[f"{kind}_bytes_s"][-1] for kind in ("pageable", "pinned"))
        return {"link": _on_top(pinned, 1 / FASTEST_LINK), "staging": _on_top(pageable, pinned)}
    widest = widest_link(gpu)
    return {"link": Belief(1.3 / widest - 1 / FASTEST_LINK, 0.65)} if widest else {}


def _on_top(measured: float, below: float) -> Belief:
    rest = max(measured - below, 0.05 * measured)
    return Belief(rest, math.log1p(_MEASURED_LINK * measured / rest))


def _offload_rules(config: Config) -> dict[float, float]:
    """A table may not say whose it is, how old, or that the type of its experts has no GPU kernel."""
    shape = config.shape
    width = offload_width(Options(), config.producer, config.build, shape.n_experts, shape.top_k)
    if width and config.producer and (config.producer != IK or config.build):
        return {width / DEFAULT_MIN_BATCH: 1}
    by_expert: dict[float, float] = (
        {shape.n_experts / shape.top_k: 1.0} if shape.n_experts and shape.top_k else _USUAL_RULES
    )
    return {1: 0.3 if config.producer == IK or config.hidden else 1, math.inf: 0.1} | by_expert
