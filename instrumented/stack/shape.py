"""The sizes and types of a MoE stack."""

from moetrace.instrumented.layers.shape import StackShape

__all__ = ["StackShape"]
