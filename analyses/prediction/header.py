"""What a model's header adds to the explanation of a run."""

from pathlib import Path

import polars as pl

from moetrace.analyses.frames import SCHEMAS, Frames, replaced
from moetrace.analyses.prediction import patterns, shape
from moetrace.analyses.prediction.predicting import predictor
from moetrace.analyses.prediction.shape import MIB, Shape
from moetrace.analyses.run import read_run
from moetrace.analyses.verdicts import Conclusions, Finding, Notice
from moetrace.analyses.wording import size
from moetrace.rules.flags import Options
from moetrace.rules.model_header import ModelHeader


def mismatch(model: Shape, file: str) -> Notice:
    name = model.header.file if model.header else ""
    return Notice("other_model", f"{name} is not the model that ran in {file}: its size or its experts differ.")


def with_header(frames: Frames, header: ModelHeader) -> tuple[Frames, Conclusions]:
    """The frames as if the log had printed the model's lines, and what the header shows of the recorded flags."""
    model = shape.of_header(header)
    if not shape.same_model(model, shape.of_log(read_run(frames))):
        return frames, Conclusions(warnings=(mismatch(model, next(iter(frames.sources["file"]), "the input")),))
    frames = replaced(frames, load_lines=pl.concat([frames.load_lines, _lines(header, model)]))
    config = predictor(frames, header).pool(Options()).base.config
    found = patterns.matches(config, read_run(frames).recorded.overrides or ())
    findings = [
        Finding("pattern_matches", f"-ot {match.pattern} puts {match.summary} on {match.buffer} ({size(match.mib)}).")
        for match in found
        if match.tensors
    ]
    if model.expert_blocks:
        layer_mib, rest_mib = model.expert_bytes / len(model.expert_blocks) / MIB, model.other_bytes / MIB
        message = f"One layer's experts take {size(layer_mib)} on average, and all other GPU weights {size(rest_mib)}."
        findings.append(
            Finding("model_sizes", message, "logged", figures={"layer_experts_mib": layer_mib, "other_mib": rest_mib})
        )
    misses = (notice for notice in patterns.notices(config, found) if notice.code != "gate_without_up" or found)
    return frames, Conclusions(warnings=tuple(misses), findings=tuple(findings))


def _lines(header: ModelHeader, model: Shape) -> pl.DataFrame:
    figures = {
        "n_layer": model.n_layers,
        "n_expert": model.n_experts,
        "n_expert_used": model.top_k,
        "n_embd": model.n_embd,
        "n_ff_exp": model.n_ff_exp,
        "n_vocab": model.n_vocab,
        "n_layer_dense_lead": min(model.expert_blocks, default=None),
        "nextn_predict_layers": header.number("nextn_predict_layers"),
    }
    rows: list[dict[str, object]] = [
        *({"kind": "figure", "name": name, "value": value} for name, value in figures.items() if value is not None),
        {"kind": "model_size", "text": "MiB", "value": (model.size or 0) / MIB},
        {"kind": "parameters", "text": "M", "value": (model.parameters or 0) / 1e6},
        {"kind": "label", "name": "arch", "text": header.architecture},
        {"kind": "label", "name": "general.name", "text": str(header.metadata.get("general.name", "n/a"))},
    ]
    return pl.DataFrame([row | {"file": Path(header.file).name, "line": 0} for row in rows], SCHEMAS["load_lines"])
