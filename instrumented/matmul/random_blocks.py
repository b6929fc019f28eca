"""Random weights in GGUF layout: random bits under scales that make them look like a model's."""

from pathlib import Path

import numpy as np
import numpy.typing as npt

from moetrace.instrumented import gpu
from moetrace.instrumented.gpu import DeviceArray
from moetrace.rules import ggml_types

SOURCE = gpu.KernelSource(Path(__file__).parent / "cuda" / "random_blocks.cu", "moetrace_random_blocks")

_POOL_BLOCKS = 8191
_FLOAT_BLOCK = 8
# The standard deviation of a block of random bits whose scale d is 1.
_SPREADS = {"q4_K": 258, "q5_K": 527, "q6_K": 1366, "q4_0": 4.6, "q8_0": 74, "iq4_nl": 68}
# dmin / d that centres the weights: the mean of the quants.
_MINIMUMS = {"q4_K": 7.5, "q5_K": 15.5}


def random_blocks(type_name: str, count: int, k: int, seed: int) -> npt.NDArray[np.uint16]:
    """[count, the 16-bit words of a block]. A block of a float type is eight weights."""
    random = np.random.default_rng(seed)
    if not ggml_types.is_quantized(type_name):
        values = (random.standard_normal((count, _FLOAT_BLOCK)) / k**0.5).astype(np.float32)
        return _half_bits(values) if type_name == "f16" else (values.view(np.uint32) >> 16).astype(np.uint16)
    blocks = random.integers(0, 2**16, (count, ggml_types.TYPES[type_name].block_bytes // 2), np.uint16)
    d = random.uniform(0.5, 1.45, count) / (_SPREADS[type_name] * k**0.5)
    if type_name in _MINIMUMS:
        blocks[:, 0], blocks[:, 1] = _half_bits(d), _half_bits(d * _MINIMUMS[type_name])
    else:
        blocks[:, -1 if type_name == "q6_K" else 0] = _half_bits(d * random.choice((-1, 1), count))
    return blocks


def fill_with_blocks(data: DeviceArray, type_name: str, k: int, seed: int) -> None:
    """Draws from a pool on the GPU, since the host would take a minute for a large model's layer."""
    pool = random_blocks(type_name, _POOL_BLOCKS, k, seed)
    arguments = (data, np.int64(data.nbytes // 2), gpu.cupy().asarray(pool), *map(np.int32, pool.shape))
    gpu.load_kernel(SOURCE)((8 * gpu.current_gpu().multiprocessors,), (256,), arguments)


def _half_bits(values: npt.NDArray[np.floating]) -> npt.NDArray[np.uint16]:
    return values.astype(np.float16).view(np.uint16)
