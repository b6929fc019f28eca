"""Predicted speeds over `--n-cpu-moe` and `-ub`, for a chart."""

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.memory import limit_mib, memory_of
from moetrace.analyses.prediction.predicting import predictor
from moetrace.rules.flags import ALL_LAYERS, CpuMoe, Options
from moetrace.rules.model_header import ModelHeader

UBATCHES = (128, 256, 512, 1024, 2048, 4096)
SCHEMA = pl.Schema(
    {"n_cpu_moe": pl.Int64, "n_ubatch": pl.Int64, "test": pl.String}
    | dict.fromkeys(("tps", "low", "high", "measured_tps", "vram_mib", "vram_limit_mib"), pl.Float64)
)


def at(config: Config, n_cpu_moe: int, n_ubatch: int) -> Config:
    batch = max(config.setup.batch, n_ubatch)
    return config.changed(Options(overrides=(CpuMoe(n_cpu_moe),), n_ubatch=n_ubatch, n_batch=batch))


def speed_grid(frames: Frames, model: ModelHeader | None = None) -> pl.DataFrame:
    """Only the points that have a figure. Without a number of layers, up to the largest count that was measured."""
    pool = predictor(frames, model).pool(Options())
    base = pool.base
    most = base.config.shape.n_layers or max(one.config.host.n_cpu_moe % ALL_LAYERS for one in pool.members)
    if base.config.host.hidden or not any(one.config.host for one in pool.members):
        return SCHEMA.to_frame()
    sizes = sorted({*UBATCHES, *(one.config.setup.ubatch for one in pool.members)})
    points = {(count, size): at(base.config, count, size) for count in range(most + 1) for size in sizes}
    speeds = iter(pool.speeds([(config, test) for config in points.values() for test in pool.tests]))
    limit, totals = limit_mib(base), {point: memory_of(base, config).total_mib for point, config in points.items()}
    rows = [
        (*point, speed.test, speed.tps, speed.low, speed.high, speed.measured_tps, totals[point], limit)
        for point in points
        for speed in (next(speeds) for _ in pool.tests)
    ]
    return pl.DataFrame(rows, SCHEMA, orient="row").drop_nulls("tps")
