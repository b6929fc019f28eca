"""Every gate of the grouped kernel that each decision fails, also those that the printed reason hides."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Basis
from moetrace.rules.cuda import grouped
from moetrace.rules.cuda.ladder import PATHS
from moetrace.rules.cuda.node import Setup
from moetrace.rules.devices import Device
from moetrace.rules.ggml_types import is_quantized
from moetrace.rules.producers import LUCEBOX_RENAMED

_CASE = ("run", "device", "type", "width", "top_k", "path", "variant", "reason", "failed", "forced", "mmvq_max")
_SAME_GATE = {"width_lt_2": "single_token", "width_gt_16": "too_wide"}
_AFTER_FLAG = grouped.REASONS[grouped.REASONS.index("flag_off") + 1 :]
_AFTER_TYPE = _AFTER_FLAG[1:]

Gates = dict[str, Basis]


@dataclass(frozen=True)
class _Proven:
    """What a run's decisions prove of its switches."""

    flag: bool | None
    enabled_types: frozenset[str]
    masked_types: frozenset[str]


def failed_gates(decisions: pl.DataFrame, run: Run) -> pl.DataFrame:
    """The rows of `decisions`, numbered in `decision`, once for each gate they fail, with its `code` and `basis`."""
    rows = decisions.with_row_index("decision")
    cases = rows.select(_CASE).unique(maintain_order=True)
    runs = {number: _proven(of_run) for (number,), of_run in cases.partition_by("run", as_dict=True).items()}
    found = [
        (number, code, basis)
        for number, case in enumerate(cases.iter_rows(named=True))
        for code, basis in _gates(case, runs[case["run"]], run).items()
    ]
    gates = pl.DataFrame(found, {"case": pl.UInt32, "code": pl.String, "basis": pl.String}, orient="row")
    numbered = rows.join(cases.with_row_index("case"), on=_CASE, nulls_equal=True, maintain_order="left")
    return numbered.join(gates, on="case", maintain_order="left_right").drop("case")


def _proven(cases: pl.DataFrame) -> _Proven:
    seen = set(cases.select("type", "variant", "reason").iter_rows())
    enabled = {kind for kind, variant, reason in seen if variant == "grouped" or reason in _AFTER_TYPE}
    masked = {kind for kind, _, reason in seen if reason == "unsupported_type"}
    on, off = bool(enabled or masked), any(reason == "flag_off" for _, _, reason in seen)
    return _Proven(None if on == off else on, frozenset(enabled), frozenset(masked - enabled))


def _gates(case: dict[str, Any], proven: _Proven, run: Run) -> Gates:
    width, type_name = case["width"], case["type"]
    if case["variant"] == "grouped" or width is None:
        return {}
    said = [code for code in (case["reason"], *(case["failed"] or "").split(",")) if code and code != "none"]
    logged: Gates = {_SAME_GATE.get(code, code): "logged" for code in said}
    if case["forced"] and (not logged or "forced" in logged):
        logged["forced"] = "logged"
    if case["failed"]:  # the instrumented kernels print every gate
        return logged
    quantized = type_name is None or is_quantized(type_name)
    left_mmvq = case["path"] not in ("mmvq", None) and type_name is not None
    ceiling = 0 if case["mmvq_max"] is None and left_mmvq and not case["forced"] else case["mmvq_max"]
    gates: Gates = dict.fromkeys(grouped.unprinted_blockers(quantized, width, ceiling), "derived")
    if case["mmvq_max"] is None and "above_mmvq_ceiling" in gates and not run.facts.telemetry:
        gates["above_mmvq_ceiling"] = "derived" if width > 8 or run.device is None else "suspected"
    if left_mmvq and quantized and width <= (case["mmvq_max"] or 0):  # the ladder never does that
        gates["forced"] = "derived" if case["path"] in PATHS else "suspected"
    if width <= grouped.MAX_WIDTH and width * (case["top_k"] or 0) > grouped.MAX_PAIRS:
        gates["pairs_gt_256"] = "derived"
    gates |= _switch_gates(case, proven, run) | logged
    return gates | _unexplained(case, proven, run, gates)


def _switch_gates(case: dict[str, Any], proven: _Proven, run: Run) -> Gates:
    """The gates that the environment, the type and the device settle."""
    gates: Gates = {}
    setup = Setup(run.device or Device(), run.switches, run.producer)
    flag_is_stated = run.setting("MMID_GROUPED") or (run.environment_known and run.device)
    if proven.flag is False:
        gates["flag_off"] = "derived"
    elif proven.flag is None and flag_is_stated and not grouped.flag_on(setup) and case["reason"] not in _AFTER_FLAG:
        gates["flag_off"] = run.setting_basis
    type_name = case["type"]
    if type_name and is_quantized(type_name) and type_name not in proven.enabled_types:
        if type_name in proven.masked_types or type_name not in LUCEBOX_RENAMED.backend.grouped_types:
            gates["unsupported_type"] = "suspected" if type_name.startswith("type_") else "derived"
        elif not grouped.type_enabled(type_name, setup):
            gates["unsupported_type"] = run.setting_basis
    if run.device and run.producer.backend.grouped_on_rdna and not grouped.architecture_supported(setup):
        gates["unsupported_arch"] = "derived"
    if case["device"] is not None and setup.switches.grouped_device not in (-1, case["device"]) and proven.flag is None:
        gates["device_filtered"] = "suspected"
    return gates


def _unexplained(case: dict[str, Any], proven: _Proven, run: Run, gates: Gates) -> Gates:
    """A listed type at a width that grouped takes, and yet not grouped: one of the two switches is off."""
    if set(gates) - {"above_mmvq_ceiling"} or case["width"] > grouped.MAX_WIDTH or case["type"] is None:
        return {}
    raises_ceiling = run.producer.backend.grouped_on_rdna or (run.device is not None and run.device.cc >= 750)
    low_ceiling = raises_ceiling and (case["mmvq_max"] or grouped.MAX_WIDTH) < grouped.MAX_WIDTH
    if case["variant"] is None and not low_ceiling and not (gates and raises_ceiling):
        return {}
    return {"unsupported_type": "suspected"} if proven.flag else {"flag_off": "suspected"}
