"""Forward passes: one ubatch through the model, however many backend graphs that takes."""

from moetrace.analyses.passes.by_phase import PhaseCost, phases

__all__ = ["PhaseCost", "phases"]
