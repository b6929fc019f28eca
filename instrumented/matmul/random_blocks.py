"""Random weights in GGUF layout: random bits under scales that make them look like a model's."""

from pathlib import Path

import numpy as np
import numpy.typing as npt

from moetrace.instrumented import gpu
from moetrace.instrumented.gpu import DeviceArray
from moetrace.instrumented.matmul.scales import scale_bytes
from moetrace.rules import ggml_types

SOURCE = gpu.KernelSource(Path(__file__).parent / "cuda" / "random_blocks.cu", "moetrace_random_blocks")

_POOL_BLOCKS = 8191
_FLOAT_BLOCK = 8
# The standard deviation of a block of random bits whose scale d is 1.
_SPREADS = {"q4_K": 258, "q5_K": 527, "q6_K": 1366, "q4_0": 4.6, "q8_0": 74, "iq4_nl": 68}
_SPREADS |= {"q3_K": 43, "q5_0": 9.2, "iq4_xs": 1257, "mxfp4": 2.9}
# dmin / d that centres the weights: the mean of the quants.
_MINIMUMS = {"q4_K": 7.5, "q5_K": 15.5}


def random_blocks(type_name: str, count: int, k: int, seed: int) -> npt.NDArray[np.uint8]:
    """[count, the bytes of a block]. A block of a float type is eight weights."""
    random = np.random.default_rng(seed)
    if not ggml_types.is_quantized(type_name):
        values = (random.standard_normal((count, _FLOAT_BLOCK)) / k**0.5).astype(np.float32)
        halves = values.astype(np.float16) if type_name == "f16" else (values.view(np.uint32) >> 16).astype(np.uint16)
        return np.asarray(halves.view(np.uint8))
    size = ggml_types.TYPES[type_name].block_bytes
    blocks = random.integers(0, 2**16, (count, (size + 1) // 2), np.uint16).view(np.uint8)[:, :size].copy()
    d = random.uniform(0.5, 1.45, (count, 1)) / (_SPREADS[type_name] * k**0.5)
    at = scale_bytes(type_name)
    if type_name == "mxfp4":
        blocks[:, at] = np.round(np.log2(d)) + 127
    elif type_name in _MINIMUMS:
        blocks[:, at] = _half_bytes(d * (1, _MINIMUMS[type_name]))
    else:
        blocks[:, at] = _half_bytes(d * random.choice((-1, 1), (count, 1)))
    return blocks


def fill_with_blocks(data: DeviceArray, type_name: str, k: int, seed: int) -> None:
    """Draws from a pool on the GPU, since the host would take a minute for a large model's layer."""
    pool = random_blocks(type_name, _POOL_BLOCKS, k, seed)
    arguments = (data, np.int64(data.nbytes), gpu.cupy().asarray(pool), *map(np.int32, pool.shape))
    gpu.load_kernel(SOURCE)((8 * gpu.current_gpu().multiprocessors,), (256,), arguments)


def _half_bytes(values: npt.NDArray[np.floating]) -> npt.NDArray[np.uint8]:
    return values.astype(np.float16).view(np.uint8)
