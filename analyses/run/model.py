"""The model that a capture ran."""

from dataclasses import dataclass

from moetrace.analyses.run.facts import MODEL_SIZES, Facts


@dataclass(frozen=True)
class Model:
    """As the first load states them: a draft model comes second. `n_ff` is the hidden length of one expert."""

    n_layers: int | None = None
    n_experts: int | None = None
    top_k: int | None = None
    n_embd: int | None = None
    n_ff: int | None = None
    has_experts: bool | None = None


def read_model(facts: Facts) -> Model:
    n_layers, n_experts, top_k, n_embd, n_ff = (next(filter(None, facts.sizes[name]), None) for name in MODEL_SIZES)
    return Model(n_layers, n_experts, top_k, n_embd, n_ff, bool(n_experts) if facts.sizes["n_expert"] else None)
