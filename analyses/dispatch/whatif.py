"""Decides every execution of a capture again, under other settings, and judges the result as `explain` would."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from moetrace.analyses import dispatch
from moetrace.analyses.dispatch.fit import Fit, fit, respelled
from moetrace.analyses.dispatch.predicted_modes import with_modes, with_pass_modes
from moetrace.analyses.dispatch.predicted_paths import decided_again, ran_unfused, with_matrix_shapes
from moetrace.analyses.dispatch.tallies import how_to_record, lacking
from moetrace.analyses.frames import Frames, replaced
from moetrace.analyses.run import Run, read_run
from moetrace.analyses.verdicts import Notice, Verdict
from moetrace.rules.cuda.graphs import process_blockers
from moetrace.rules.environment import affects_dispatch
from moetrace.rules.errors import MoetraceError
from moetrace.rules.gates import GRAPHS_VARIABLE

_GRAPHS, _FUSION = GRAPHS_VARIABLE, "GGML_CUDA_DISABLE_FUSION"


@dataclass(frozen=True)
class Predicted:
    """`frames` has the predicted `decisions` and `steps`, without times, and `run` the changed variables."""

    frames: Frames
    run: Run
    verdicts: tuple[Verdict, ...]
    warnings: tuple[Notice, ...]


def predict(frames: Frames, changes: Mapping[str, str | None]) -> Predicted:
    """A value of None unsets its variable. Either spelling of a renamed variable is taken."""
    if unknown := [name for name in changes if not affects_dispatch(name)]:
        raise MoetraceError(f"{unknown[0]} is not a variable that affects dispatch; docs/rules.md lists them")
    run = read_run(frames)
    if frames.decisions.is_empty():
        return _unknown(frames, run, f"The input shows no expert matmul. {how_to_record(run)}")
    found = fit(frames.decisions, run)
    if found is None:
        return _unknown(
            frames, run, "No one set of settings gives this capture's decisions: several runs, or another fork."
        )
    before = dict(found.environment) | _implied_switches(frames, run, found, changes)
    after = before | {respelled(name, found.producer): value for name, value in changes.items()}
    environment = {name: value for name, value in after.items() if value is not None}
    old, new = found.setup(before), found.setup(environment)
    changed = {respelled(name, found.producer): value for name, value in changes.items()}
    kept = {name: value for name, value in run.environment.items() if respelled(name, found.producer) not in changed}
    stated = replace(run, environment=kept | {name: value for name, value in changed.items() if value is not None})
    decisions = decided_again(with_matrix_shapes(frames.decisions, run.model), old, new)
    steps, decisions = with_modes(frames.steps, frames.decisions, decisions, run, old, new)
    passes = with_pass_modes(frames.passes, frames.steps, steps, old, new)
    predicted = replaced(frames, decisions=decisions, steps=steps, passes=passes)
    verdicts = tuple(map(_as_derived, dispatch.judged(predicted, stated).verdicts))
    return Predicted(predicted, stated, verdicts, _assumptions(run, found, before, changes))


def _unknown(frames: Frames, run: Run, cause: str) -> Predicted:
    verdicts = (
        lacking("grouped", "grouped kernel", run) or Verdict("grouped", "unknown", cause),
        Verdict("cuda_graph", "unknown", cause),
    )
    emptied = replaced(frames, decisions=frames.decisions.clear(), steps=frames.steps.clear())
    return Predicted(emptied, run, verdicts, ())


def _implied_switches(frames: Frames, run: Run, found: Fit, changes: Mapping[str, str | None]) -> dict[str, str]:
    """Telemetry without graph lines means that graphs were off. Unsetting the fusion switch says that it was set."""
    setup = found.setup(found.environment)
    unscanned = run.facts.telemetry and "graph" not in run.facts.telemetry and (frames.steps["mode"] == "eager").all()
    implied = {
        _GRAPHS: unscanned and not process_blockers(setup),
        _FUSION: changes.get(_FUSION, "") is None
        and not run.environment_known
        and ran_unfused(frames.decisions, setup),
    }
    return {name: "1" for name, is_implied in implied.items() if is_implied}


def _as_derived(verdict: Verdict) -> Verdict:
    blockers = (replace(found, basis="derived") if found.basis == "logged" else found for found in verdict.blockers)
    return replace(verdict, blockers=tuple(blockers))


def _assumptions(
    run: Run, found: Fit, before: Mapping[str, str], changes: Mapping[str, str | None]
) -> tuple[Notice, ...]:
    notices = []
    inferred = {
        name: value
        for name, value in before.items()
        if name in found.inferred or (name in (_GRAPHS, _FUSION) and name not in run.environment)
    }
    if inferred or not run.environment_known:
        settings = " ".join(f"{name}={value}" for name, value in inferred.items())
        shown = f"The decisions imply {settings}. " if settings else ""
        notices.append(Notice("settings_assumed", f"{shown}Variables that were not recorded are taken to be unset."))
    if run.device is None:
        like = found.device.gfx or f"compute capability {found.device.cc / 100}"
        notices.append(
            Notice("device_assumed", f"The device is not recorded; its ceilings are taken to be those of {like}.")
        )
    if _GRAPHS in before and changes.get(_GRAPHS, "") is None:
        notices.append(
            Notice(
                "one_graph_assumed", "The steps of one device are taken to share a graph; a draft model has its own."
            )
        )
    for name in changes:
        if run.prefix and (read := respelled(name, found.producer)) != name:
            notices.append(Notice("variable_respelled", f"This build reads {read}, so {name} was taken as that."))
    return tuple(notices)
