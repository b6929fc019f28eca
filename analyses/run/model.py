"""The model of a run, as its log describes it."""

import re
from dataclasses import dataclass

from moetrace.analyses.frames import Frames
from moetrace.analyses.run.load import Lines
from moetrace.rules.benchmark_tools import LLAMA_BENCH

_MIB = 2**20
_UNITS = {"MiB": 1, "GiB": 1024, "K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}
_KEYS = {
    "block_count": "n_layer",
    "embedding_length": "n_embd",
    "expert_count": "n_expert",
    "expert_used_count": "n_expert_used",
    "expert_feed_forward_length": "n_ff_exp",
    "leading_dense_block_count": "n_layer_dense_lead",
}
_EMBEDDING_BITS = 6.5  # q4_K to q8_0, as a rule; the log does not say


@dataclass(frozen=True)
class Model:
    """None is unknown. `n_layers` counts MTP blocks too, and `expert_blocks` are those that run and have experts.

    `n_ff` is the hidden length of one expert.
    """

    name: str | None = None
    file_type: str | None = None
    architecture: str | None = None
    n_layers: int | None = None
    expert_blocks: range | None = None
    n_experts: int | None = None
    top_k: int | None = None
    n_embd: int | None = None
    n_ff: int | None = None
    n_vocab: int | None = None
    sliding_window: bool = False
    size_mib: float | None = None
    parameters: float | None = None
    tensor_types: tuple[str, ...] = ()

    @property
    def has_experts(self) -> bool | None:
        return None if self.n_experts is None else self.n_experts > 0

    @property
    def dense(self) -> bool:
        return self.n_experts == 0

    @property
    def embedding_mib(self) -> float:
        """An estimate of the input embeddings, which always stay on the host."""
        return (self.n_vocab or 0) * (self.n_embd or 0) * _EMBEDDING_BITS / 8 / _MIB

    @property
    def layer_experts_mib(self) -> float | None:
        """An estimate of one block's experts, from their share of the parameters. The rest may have more bits."""
        if not (self.size_mib and self.expert_blocks):
            return None
        if self.parameters and self.n_experts and self.n_embd and self.n_ff:
            share = 3 * self.n_experts * self.n_embd * self.n_ff / self.parameters
            if 0.5 <= share * len(self.expert_blocks) <= 1:  # else only some blocks have experts, or they have no gate
                return self.size_mib * share
            return None
        return 0.94 * self.size_mib / len(self.expert_blocks)


def read_model(frames: Frames, lines: Lines) -> Model:
    keys = {_KEYS.get(line.name, line.name): int(line.value or 0) for line in lines("key")}
    figures = (
        _probed(frames)
        | keys
        | {line.name: int(line.value or 0) for line in lines("figure") if line.value or line.name not in keys}
    )
    labels = {line.name: line.text for line in lines("label")}
    offloaded, size, parameters = lines.first("offloaded"), lines.first("model_size"), lines.first("parameters")
    n_layers = (
        keys.get("n_layer") or figures.get("n_layer") or (int(offloaded.of) - 1 if offloaded and offloaded.of else None)
    )
    dense_lead, step = figures.get("n_layer_dense_lead", 0), figures.get("interleave_moe_layer_step") or 1
    running = (n_layers or 0) - figures.get("nextn_predict_layers", 0)
    named = frames.benchmarks["model"].drop_nulls().unique()
    benchmarked = named[0] if len(named) == 1 and frames.benchmarks["tool"][0] == LLAMA_BENCH else None
    file = lines.first("model_file", "load")
    stem = re.sub(r"(-[0-9]{5}-of-[0-9]{5})?\.gguf$", "", file.text) if file and file.text.endswith(".gguf") else None
    return Model(
        name=_name(labels.get("general.name", "n/a").replace("n/a", ""), stem) or benchmarked,
        file_type=_file_type(labels.get("file type") or labels.get("model ftype")),
        architecture=labels.get("arch"),
        n_layers=n_layers,
        expert_blocks=range(max(dense_lead, step - 1), running, step)
        if n_layers and figures.get("n_expert") != 0
        else None,
        n_experts=figures.get("n_expert"),
        top_k=figures.get("n_expert_used"),
        n_embd=figures.get("n_embd"),
        n_ff=figures.get("n_ff_exp") or figures.get("n_ff") or None,
        n_vocab=figures.get("n_vocab"),
        sliding_window=bool(figures.get("n_swa")),
        size_mib=(size.value or 0) * _UNITS[size.text] if size else None,
        parameters=(parameters.value or 0) * _UNITS[parameters.text] if parameters else None,
        tensor_types=tuple(line.name for line in lines("tensor_type")),
    )


def _probed(frames: Frames) -> dict[str, int]:
    graphs, matmuls = frames.probe_graphs.filter("main").tail(1), frames.probe_matmuls.filter("main")
    if graphs.is_empty():
        return {}
    figures = graphs.select("n_embd", n_layer="n_layers", n_expert="n_experts", n_expert_used="top_k").row(
        0, named=True
    )
    figures["n_layer_dense_lead"] = matmuls["layer"].min()
    return {name: value for name, value in figures.items() if value is not None}


def _name(stated: str, stem: str | None) -> str | None:
    """Converters often store a folder's name, such as "Models". A real name has a version or a size in it."""
    return stem if not stated or (stem and re.search("[0-9]", stem) and not re.search("[0-9]", stated)) else stated


def _file_type(printed: str | None) -> str | None:
    """As file names spell it: `Q4_K - Medium` is Q4_K_M."""
    if printed is None or "unknown" in printed or "guessed" in printed:
        return None
    name, _, detail = printed.removeprefix("all ").replace("Q2_K - Medium", "Q2_K").partition(" - ")
    return name.split()[0] + (f"_{detail[0]}" if detail in ("Small", "Medium", "Large") else "")
