"""A routing trace as the expert ids that `moetrace run --routing FILE` replays."""

from pathlib import Path

import numpy as np
import numpy.typing as npt
import polars as pl

from moetrace.parsers.routing import read_routing
from moetrace.rules.errors import InputError, MoetraceError


def routing_ids(path: Path, *, layers: int, top_k: int, n_experts: int) -> npt.NDArray[np.int32]:
    """[layers, tokens, top_k], from the trace's lowest-numbered layers."""
    if not path.exists():
        raise MoetraceError(f"--routing takes uniform, skewed or a file, and there is no file {path}")
    routes = read_routing(path)
    numbers = routes["layer"].unique().sort()
    if len(numbers) < layers:
        raise InputError(path, f"has {len(numbers)} layers and the model {layers}; give --layers {len(numbers)}")
    routes = routes.filter(pl.col("layer") <= numbers[layers - 1]).sort("layer", maintain_order=True)
    if (highest := routes.select(pl.max("expert")).item()) >= n_experts:
        raise InputError(path, f"names expert {highest}, but the model has {n_experts}; give --n-experts")
    steps = routes.group_by("request", "step", "layer", maintain_order=True).len()
    for _, step, layer, count in steps.filter(pl.col("len") % top_k != 0).head(1).rows():
        raise InputError(path, f"step {step} has {count} routes in layer {layer}, not a multiple of --top-k {top_k}")
    uneven = pl.any_horizontal(pl.len() != layers, pl.col("len").n_unique() > 1).alias("uneven")
    for _, step, _ in steps.group_by("request", "step", maintain_order=True).agg(uneven).filter("uneven").rows():
        raise InputError(path, f"step {step} does not have the same number of routes in every layer")
    return routes["expert"].cast(pl.Int32).to_numpy().reshape(layers, -1, top_k)
