"""The runs that some captures hold, and what a change of flags would gain on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import polars as pl

from moetrace.analyses.frames import SCHEMAS, Frames
from moetrace.analyses.prediction import shape
from moetrace.analyses.prediction.baselines import Baseline, Test, starting_point
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.costs.work import Work
from moetrace.analyses.prediction.from_logs import read_logs
from moetrace.analyses.prediction.from_sweeps import read_sweeps
from moetrace.analyses.prediction.memory import growth_mib
from moetrace.analyses.prediction.speeds import Pool, Speedup
from moetrace.analyses.run import read_run
from moetrace.analyses.sweeps.measurements import measurements
from moetrace.rules.benchmark_tools import SWEEP_BENCH
from moetrace.rules.flags import Options
from moetrace.rules.flags.wishes import Wish
from moetrace.rules.gpu_memory import SPARE_MIB
from moetrace.rules.model_header import ModelHeader


@dataclass(frozen=True)
class Gain:
    """None where nothing supports a figure. `vram_mib` is the change."""

    prompt: Speedup | None
    generation: Speedup | None
    vram_mib: float | None


class Predictor:
    def __init__(self, captures: Sequence[Frames], header: ModelHeader | None = None) -> None:
        self.model = shape.of_header(header) if header else None
        self.links = pl.concat([SCHEMAS["links"].to_frame(), *(frames.links for frames in captures)])
        self.baselines = [baseline for frames in captures for baseline in self._read(frames)]
        if not self.baselines:
            self.baselines = [Baseline("", "header", Config(self.model or shape.Shape(), Options(overrides=())))]
        self._pools: dict[Baseline, Pool] = {}

    def pool(self, changes: Options) -> Pool:
        """The runs that say something of these changes, and the one that they are made to."""
        base = starting_point(self.baselines, changes)
        if base not in self._pools:
            self._pools[base] = Pool(base, self.baselines, self.links)
        return self._pools[base]

    def gain(self, wish: Wish | Sequence[str], prompt_tokens: int | None = None) -> Gain:
        """For the input's own prompts, unless a length is given."""
        wish = wish if isinstance(wish, Wish) else Wish(tuple(wish))
        pool = self.pool(Options())
        config = pool.base.config.changed(wish.options())
        tests = {test.phase: test for test in sorted(pool.tests, key=lambda test: test.tokens)}
        if prompt_tokens:
            tests["prompt"] = Test("prompt", (Work("prompt", (prompt_tokens,)),))
        speedups = {phase: pool.speedup(config, test) for phase, test in tests.items()}
        return Gain(speedups.get("prompt"), speedups.get("generation"), growth_mib(pool.base, config))

    def more_layers(self, wish: Wish | None = None) -> dict[str, int] | None:
        """How many more layers' experts fit on each GPU once the wish is granted; negative where some must leave."""
        base = self.pool(Options()).base
        model, growth = base.config.shape, growth_mib(base, base.config.changed((wish or Wish()).options()))
        free = {gpu.name: gpu.free_mib for gpu in base.gpus or () if gpu.free_mib is not None}
        if growth is None or not (free and model.sized and model.expert_blocks) or len(free) != len(base.gpus or ()):
            return None
        layer_mib = model.expert_bytes / len(model.expert_blocks) / shape.MIB
        return {name: int((mib - SPARE_MIB - growth / len(free)) // layer_mib) for name, mib in free.items()}

    def _read(self, frames: Frames) -> list[Baseline]:
        """sweep-bench's rows belong to its log, where that describes the model."""
        name, logs = read_run(frames).producer.name, read_logs(frames, self.model)
        described = {log.file for log in logs if log.gpus is not None and not log.config.hidden}
        rows = [row for row in measurements(frames) if row.tool != SWEEP_BENCH or row.evidence.file not in described]
        sweeps = read_sweeps(rows, None if name == "unknown" else name, self.model)
        tabled = {sweep.file for sweep in sweeps}
        return sweeps + [log for log in logs if not sweeps or (log.results and log.file not in tabled)]


_PREDICTORS: WeakKeyDictionary[Frames, Predictor] = WeakKeyDictionary()


def predictor(frames: Frames, header: ModelHeader | None = None) -> Predictor:
    """One for each capture. It keeps the header that it was last given."""
    if header or frames not in _PREDICTORS:
        _PREDICTORS[frames] = Predictor([frames], header)
    return _PREDICTORS[frames]
