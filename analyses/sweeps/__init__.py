"""What a benchmark that varies a setting says: the best rows, what each step costs, and what to change."""

from moetrace.analyses.frames import Frames
from moetrace.analyses.sweeps.grid import sweep_frame
from moetrace.analyses.sweeps.measurements import measurements
from moetrace.analyses.sweeps.ranking import sweeps_of
from moetrace.analyses.verdicts import Conclusions

__all__ = ["conclusions", "sweep_frame"]


def conclusions(frames: Frames) -> Conclusions:
    sweeps = sweeps_of(measurements(frames))
    swept = any(sweep.axes for sweep in sweeps)
    return Conclusions(best=tuple(sweep.best() for sweep in sweeps if swept))
