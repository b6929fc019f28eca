"""Small stacks for the tests that need a GPU."""

import numpy as np
import pytest

from moetrace.instrumented import gpu
from moetrace.instrumented.dispatch import Dispatcher
from moetrace.instrumented.stack.model import MoeStack
from moetrace.instrumented.stack.presets import PRESETS
from moetrace.instrumented.stack.shape import StackShape

needs_gpu = pytest.mark.skipif(bool(gpu.unavailable()), reason=f"needs a GPU: {gpu.unavailable()}")


def tiny(**changes):
    return StackShape(**PRESETS["tiny"] | changes)


def stack_of(shape, environment=None, telemetry=False, **options):
    return MoeStack(shape, dispatcher=Dispatcher(environment=environment or {}, telemetry=telemetry), **options)


def inputs(shape, widths):
    random = np.random.default_rng(1)
    return [random.standard_normal((width, shape.n_embd), np.float32) for width in widths]


def outputs(stack, widths, **options):
    """The bytes that each step gives, and the mode that it ran in."""
    steps = [(stack.step(hidden, **options).get().tobytes(), stack.mode) for hidden in inputs(stack.shape, widths)]
    return tuple(map(list, zip(*steps, strict=True)))
