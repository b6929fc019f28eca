"""Where each expert tensor lies."""

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.run import read_run

SCHEMA = pl.Schema(
    {"layer": pl.Int64, "role": pl.String, "on_host": pl.Boolean, "place": pl.String, "mib": pl.Float64}
    | {"basis": pl.String}
)
_HOST = {
    "pinned": "host, pinned",
    "mapped": "host, mapped file",
    "pageable": "host, pageable",
    "repacked": "host, repacked",
    "cache": "host, behind the cache",
    None: "host",
}


def expert_places(frames: Frames) -> pl.DataFrame:
    """A row whose `layer` is null stands for one layer that is only counted: the input does not say which."""
    run = read_run(frames)
    placement, blocks = run.placement, run.model.expert_blocks
    host = _HOST[placement.memory]  # an override line names the buffer that was asked for, which mmap then replaces
    rows: list[tuple[object, ...]] = [
        (tensor.layer, tensor.role, tensor.on_host, host if tensor.on_host else _gpu(tensor.buffer), tensor.mib)
        for tensor in placement.tensors
    ]
    basis = placement.basis
    if not rows and (count := placement.about_host_layers) is not None and blocks:
        rows = [(None, None, n < count, host if n < count else "GPU", None) for n in range(len(blocks))]
        basis = "suspected" if placement.host_layers is None else basis
    return pl.DataFrame([(*row, basis) for row in rows], SCHEMA, orient="row")


def _gpu(buffer: str | None) -> str:
    return f"GPU ({buffer})" if buffer else "GPU"
