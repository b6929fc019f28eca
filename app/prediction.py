"""What a capture would have done under other settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from moetrace import terminal
from moetrace.analyses.dispatch.whatif import predict
from moetrace.capture import Capture
from moetrace.explanation import Explanation

_KIND = ("type", "width", "path", "variant")


@dataclass(frozen=True, repr=False)
class Prediction:
    """`executions` and `observed` count executions by type, width, path and variant. No time is predicted."""

    executions: pl.DataFrame
    observed: pl.DataFrame
    explanation: Explanation

    def __repr__(self) -> str:
        return terminal.render_prediction(self)

    def _repr_html_(self) -> str:
        from moetrace.pages.fragments import prediction_fragment

        return prediction_fragment(self)

    def to_dict(self) -> dict[str, Any]:
        """What `whatif --json` prints."""
        explained = self.explanation.to_dict()
        counts = {"executions": self.executions.to_dicts(), "observed": self.observed.to_dicts()}
        return {
            "schema": explained["schema"],
            **counts,
            "verdicts": explained["verdicts"],
            "warnings": explained["warnings"],
        }


def whatif(capture: Capture, settings: Mapping[str, str | None]) -> Prediction:
    """Decides every execution again with these variables changed. A value of None unsets one."""
    predicted = predict(capture, settings)
    explanation = Explanation(predicted.verdicts, warnings=predicted.warnings)
    return Prediction(_counts(predicted.frames.decisions), _counts(capture.decisions), explanation)


def _counts(decisions: pl.DataFrame) -> pl.DataFrame:
    return decisions.group_by(_KIND).agg(count=pl.sum("executions")).sort(_KIND, nulls_last=True)
