"""What one more layer in host memory costs."""

from collections.abc import Iterator, Sequence
from statistics import linear_regression

from moetrace.analyses.sweeps.lines import Figures, Line, action, gain, lines_along
from moetrace.analyses.sweeps.measurements import Measurement
from moetrace.analyses.sweeps.ranking import Sweep, beats, fastest
from moetrace.analyses.sweeps.spelling import name_of
from moetrace.analyses.verdicts import Action, Finding
from moetrace.analyses.wording import listed, rate
from moetrace.rules.flags.wishes import Wish

# Each setting, the sign with which it counts host layers, and what one of them is.
_AXES = (("n_cpu_moe", 1, "layer of experts"), ("n_gpu_layers", -1, "layer"))
_EVERY_LAYER = 99  # and above: what people type for "all"
_CLEAR_RISE = 0.3  # of the time per token, which noise cannot hide
_SPILLED = 0.85  # of the best speed


def conclusions(sweeps: Sequence[Sweep]) -> Iterator[Finding | Action]:
    for axis, sign, noun in _AXES:
        advised = False
        for line in lines_along(sweeps, axis):
            if not all(isinstance(point.settings[axis], int) for point in line.points):
                continue
            points = sorted(line.points, key=lambda point: sign * _count(point, axis))
            best = fastest(points)
            fewer, rising = points[: points.index(best)], points[points.index(best) :]
            if spilled := [point for point in fewer if beats(best, point) and point.tps < _SPILLED * best.tps]:
                yield _spill(line, axis, best, spilled[-1])
            if slower := [point for point in rising if beats(best, point)]:
                yield _cost(line, axis, noun, rising, first=not advised)
                if not advised:
                    wish = Wish((name_of(axis), str(best.settings[axis])))
                    summary = "the fastest in the table; a long context may not fit beside it"
                    yield action("more_experts_on_gpu", wish, line.sweep.phase, gain(best, slower), summary, "logged")
                    advised = True


def _count(point: Measurement, axis: str) -> int:
    count = int(point.settings[axis])
    return _EVERY_LAYER if count < 0 else count


def _cost(line: Line, axis: str, noun: str, points: list[Measurement], first: bool) -> Finding:
    best, last, flag = points[0], points[-1], name_of(axis)
    counted, beyond = _within_the_model(points, axis)
    text = (
        f"{rate(best.tps)} at {flag} {best.settings[axis]} and {rate(last.tps)} at {last.settings[axis]} "
        f"({best.tps / last.tps:.2f}x)."
    )
    figures: Figures = {"setting": axis, "best_tps": best.tps, "slowest_tps": last.tps}
    if len(counted) > 1 and (seconds := abs(_slope(counted, axis))):
        lost = best.tps - 1 / (1 / best.tps + seconds)
        text += f" Each {noun} in host memory adds {seconds * 1e3:.2g} ms a token, so one more costs {rate(lost)}."
        figures |= {"token_ns_per_layer": seconds * 1e9, "next_layer_tps": lost}
    if first and len(beyond) > 1:
        text += f" {listed(point.settings[axis] for point in beyond)} are one placement: the model has no more layers."
    return line.finding("host_layer_cost", text, figures)


def _within_the_model(points: list[Measurement], axis: str) -> tuple[list[Measurement], list[Measurement]]:
    """A count above the model's layers moves no more of them, which shows as a time that stops changing."""
    points = sorted(points, key=lambda point: _count(point, axis))
    end = sum(_count(point, axis) < _EVERY_LAYER for point in points)
    for place in range(2, end):
        before, point = points[place - 1 : place + 1]
        expected = _slope(points[:place], axis) * (_count(point, axis) - _count(before, axis))
        if abs(expected) * before.tps > _CLEAR_RISE and (1 / point.tps - 1 / before.tps) / expected < 0.5:
            level = not (beats(before, point) or beats(point, before))
            end = place - level
            break
    return points[:end], points[end:]


def _slope(points: list[Measurement], axis: str) -> float:
    """Seconds per token and layer."""
    return linear_regression([_count(point, axis) for point in points], [1 / point.tps for point in points]).slope


def _spill(line: Line, axis: str, best: Measurement, spilled: Measurement) -> Finding:
    text = (
        f"more on the GPU is slower, {rate(spilled.tps)} at {name_of(axis)} {spilled.settings[axis]} against "
        f"{rate(best.tps)} at {best.settings[axis]}. VRAM probably ran out there, and the driver used system memory."
    )
    return line.finding("vram_spill", text, {"setting": axis, "best_tps": best.tps, "tps": spilled.tps}, "suspected")
