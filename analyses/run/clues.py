"""What a capture shows of the host's weights, before anything is concluded about experts."""

from dataclasses import dataclass

from moetrace.analyses.frames import Frames
from moetrace.analyses.run.gpus import Gpu, is_repacked, on_host
from moetrace.analyses.run.load import Lines, total
from moetrace.analyses.run.model import Model

CACHE_BUFFER = "MoE"
_SMALLEST_LAYER_MIB = 100


@dataclass(frozen=True)
class Clues:
    frames: Frames
    lines: Lines
    model: Model
    gpus: tuple[Gpu, ...] | None
    flagged: frozenset[str] | None  # the host tensors that the recorded flags ask for
    asks_for_host_experts: bool

    @property
    def cpu_blocks(self) -> range | None:
        """The blocks that `-ngl` left on the CPU, attention and all."""
        blocks, layers = self.lines.first("offloaded_blocks"), self.lines.first("offloaded")
        if layers is None or layers.of is None:
            return None
        if layers.value == layers.of:  # some builds then count one block too few
            return range(0)
        return range(max(0, int(layers.of - 1 - ((blocks or layers).value or 0))))

    @property
    def trips(self) -> float | None:
        """How often one token's graph leaves the GPUs and comes back, at most."""
        splits = self.lines.first("splits")
        cached = self.frames.moe_cache_lines.height or any(CACHE_BUFFER in line.name for line in self.lines("weights"))
        if splits is None or cached or self.cpu_blocks or not self.gpus:
            return None
        return max(0, ((splits.of or splits.value or 0) - 1 - len(self.gpus)) / 2)

    @property
    def host_mib(self) -> float | None:
        """The host's experts. Its weights are none where too few trips reach them, as with per-layer embeddings."""
        weights, layer, trips = self.host_weights_mib, self.model.layer_experts_mib, self.trips
        unreached = weights and layer and trips is not None and weights / layer > 2 * trips + 2
        return None if unreached else weights

    @property
    def host_weights_mib(self) -> float | None:
        """Without the embeddings. A mapped buffer spans more than it holds, so the GPUs' are subtracted from all."""
        weights, model = self.lines("weights"), self.model
        if not weights or not self.lines("context", "buffer", "ready", "lacks", "no_memory"):  # the list may be cut
            return None
        on_gpu = [line for line in weights if not on_host(line.name)]
        sizes = [total(weights) - total(on_gpu)]
        if model.size_mib and not any(line.name.endswith("_Mapped") for line in on_gpu):
            sizes.append(model.size_mib - total(on_gpu))
        if (trial := self.lines.first("host_memory")) and self.lines("fit_end") and not self.lines("fit_target"):
            repacked = total(line for line in weights if is_repacked(line.name))  # not in the breakdown's Host row
            sizes += [trial.value + repacked] if trial.value and not self.lines("draft") else []
        return max(0.0, min(sizes) - model.embedding_mib)

    @property
    def layers_by_splits(self) -> int | None:
        """A guess for a paste that lacks the model's lines: far more splits and host weights than `-ngl` explains."""
        splits, weights, n_layers = self.lines.first("splits"), self.host_weights_mib, self.model.n_layers
        if self.model.size_mib or not (splits and weights and n_layers and self.gpus):
            return None
        trips = int((splits.of or splits.value or 0) - 1 - len(self.gpus)) // 2
        beyond_ngl = trips > 2 * len(self.cpu_blocks or ())
        return trips if beyond_ngl and trips <= n_layers and weights >= _SMALLEST_LAYER_MIB * trips else None

    @property
    def layers_by_size(self) -> float | None:
        host, layer = self.host_mib, self.model.layer_experts_mib
        return None if host is None or not layer else host / layer
