"""A run in a few figures: `run` of `explain --json`."""

from dataclasses import dataclass

from moetrace.analyses.run import Run
from moetrace.rules.producers import UNKNOWN


@dataclass(frozen=True)
class RunSummary:
    """None is unknown. Rates are all tokens over all their time. `wrapper` is what llama.cpp runs inside."""

    producer: str | None = None
    build: int | None = None
    wrapper: str | None = None
    model: str | None = None
    n_layers: int | None = None
    n_experts: int | None = None
    top_k: int | None = None
    gpus: int | None = None
    gpu_names: tuple[str, ...] = ()
    n_ubatch: int | None = None
    host_expert_layers: int | None = None
    prompt_tps: float | None = None
    generation_tps: float | None = None
    draft_acceptance: float | None = None


def summarise(run: Run) -> RunSummary:
    model, speeds = run.model, run.speeds
    named_with_type = model.name and model.file_type and model.file_type.lower() in model.name.lower()
    return RunSummary(
        producer=None if run.producer.name == UNKNOWN.name else run.producer.name,
        build=run.producer.build,
        wrapper=run.producer.wrapper,
        model=model.name and " ".join(filter(None, (model.name, None if named_with_type else model.file_type))),
        n_layers=model.n_layers,
        n_experts=model.n_experts,
        top_k=model.top_k,
        gpus=None if run.gpus is None else len(run.gpus),
        gpu_names=tuple(filter(None, (gpu.description for gpu in run.gpus or ()))),
        n_ubatch=run.options.n_ubatch,
        host_expert_layers=run.placement.host_layers,
        prompt_tps=speeds.prompt.tps if speeds.prompt else None,
        generation_tps=speeds.generation.tps if speeds.generation else None,
        draft_acceptance=speeds.drafts.rate if speeds.drafts else None,
    )
