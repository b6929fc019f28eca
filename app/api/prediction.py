"""What a capture would have done under other settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from moetrace.analyses.dispatch.whatif import predict
from moetrace.api.explanation import Explanation
from moetrace.display import AsHtml, AsText
from moetrace.loading import Source, captured

_KIND = ("type", "width", "path", "variant")


@dataclass(frozen=True, repr=False)
class Prediction(AsText, AsHtml):
    """`executions` and `observed` count executions by type, width, path and variant. No time is predicted."""

    executions: pl.DataFrame
    observed: pl.DataFrame
    explanation: Explanation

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


def whatif(capture: Source, settings: Mapping[str, str | None]) -> Prediction:
    """Decides every execution again with these variables changed. A value of None unsets one."""
    capture = captured(capture)
    predicted = predict(capture, settings)
    explanation = Explanation(predicted.verdicts, warnings=predicted.warnings)
    return Prediction(_counts(predicted.frames.decisions), _counts(capture.decisions), explanation)


def _counts(decisions: pl.DataFrame) -> pl.DataFrame:
    return decisions.group_by(_KIND).agg(count=pl.sum("executions")).sort(_KIND, nulls_last=True)
