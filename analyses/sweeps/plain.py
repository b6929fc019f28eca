"""A llama-bench run in which nothing varies: its speeds, and what to vary next."""

from collections.abc import Iterator, Sequence

from moetrace.analyses.sweeps.measurements import LLAMA_BENCH, Measurement
from moetrace.analyses.sweeps.ranking import fastest, grouped
from moetrace.analyses.verdicts import Finding
from moetrace.analyses.wording import listed, rate
from moetrace.rules.models import names_moe_model


def conclusions(measured: Sequence[Measurement]) -> Iterator[Finding]:
    points = [point for point in measured if point.tool == LLAMA_BENCH]
    if not points:
        return
    first, model = points[0], str(points[0].setup.get("model_type") or "The model")
    speeds = [fastest(same) for same in grouped(points, lambda point: point.phase)]
    text = f"{model} reaches {listed(f'{rate(point.tps)} in {point.test}' for point in speeds)}."
    if first.settings.get("n_gpu_layers") == 0:
        text += " With -ngl 0, no layer is on the GPU: try -ngl 99, with --n-cpu-moe for the experts that do not fit."
    elif names_moe_model(model) and first.setup.get("backends") != "CPU":
        text += (
            " To learn what to change, give llama-bench lists, such as -p 2048 -ub 512,2048, or several --n-cpu-moe."
        )
    figures: dict[str, float | int | str | None] = {f"{point.phase or 'mixed'}_tps": point.tps for point in speeds}
    yield Finding("bench_speeds", text, "logged", figures=figures, evidence=(first.evidence,))
