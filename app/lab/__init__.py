"""What the notebooks call: the inputs that `moetrace lab` was given, and short answers to show in a cell."""

from moetrace.lab.answers import about, evidence, frames, show, table
from moetrace.lab.own_kernels import ablation, kernel_results, reproduction
from moetrace.lab.session import compare, load, routing, simulate_slots, sweep

__all__ = [
    "ablation",
    "about",
    "compare",
    "evidence",
    "frames",
    "kernel_results",
    "load",
    "reproduction",
    "routing",
    "show",
    "simulate_slots",
    "sweep",
    "table",
]
