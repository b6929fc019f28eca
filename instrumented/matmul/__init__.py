"""The expert matmul: weights in GGUF layout, a plan that names the path, and the launches that carry it out."""

from moetrace.instrumented.matmul.checks import TYPES, check_host_ids
from moetrace.instrumented.matmul.operands import ExpertWeights, describe
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.plan import Plan, can_fuse, plan_matmul
from moetrace.instrumented.matmul.runner import Matmul

__all__ = [
    "TYPES",
    "ExpertWeights",
    "Matmul",
    "Options",
    "Plan",
    "can_fuse",
    "check_host_ids",
    "describe",
    "plan_matmul",
]
