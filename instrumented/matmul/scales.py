"""The scales of quantized blocks: where they lie, and which of them decoding to f16 can take."""

import numpy as np
import numpy.typing as npt

from moetrace.instrumented.gpu import DeviceArray
from moetrace.rules import ggml_types
from moetrace.rules.errors import MoetraceError

MXFP4_EXPONENTS = (-15, 9)  # of the scales that formats_32.cuh decodes exactly
_MOST_LOST_SHARE = 1e-5  # of the weights' sum of squares; the accuracy tests allow an error of 5e-4

LARGEST_DECODED = 65_000  # f16 ends at 65,504, and rounding takes a little of that
# The most by which decoding multiplies a block's d, and its dmin. q4_K's includes the 64 that high nibbles carry.
FACTORS = {"q4_K": (63 * 64, 63), "q5_K": (63 * 31, 63), "q6_K": (128 * 32,), "q3_K": (32 * 4,), "iq4_xs": (32 * 127,)}
FACTORS |= {"q4_0": (8,), "q5_0": (16,), "q8_0": (128,), "iq4_nl": (127,)}

_MAGNITUDE, _INFINITY = 0x7FFF, 0x7C00  # bits of an f16


def scale_bytes(type_name: str) -> slice:
    """Within a block."""
    if type_name == "mxfp4":
        return slice(1)
    return slice(-2, None) if type_name in ("q3_K", "q6_K") else slice(2 * len(FACTORS[type_name]))


def check_weight_range(type_name: str, data: DeviceArray) -> None:
    if ggml_types.is_quantized(type_name):
        blocks = data.view(np.uint8).reshape(-1, ggml_types.TYPES[type_name].block_bytes)
        check_scales(type_name, blocks[:, scale_bytes(type_name)].get())


def check_scales(type_name: str, scales: npt.NDArray[np.uint8]) -> None:
    """`scales` has a row of bytes for each block."""
    if type_name == "mxfp4":
        _check_exponents(scales[:, 0])
        return
    magnitudes = scales.view(np.uint16).T & _MAGNITUDE
    magnitudes[magnitudes >= _INFINITY] = 0  # such weights are no numbers in any kernel
    reach = np.dot([float(bits.max().view(np.float16)) for bits in magnitudes], FACTORS[type_name])
    if reach > LARGEST_DECODED:
        excess = 2 ** int(np.ceil(np.log2(reach / LARGEST_DECODED)))
        raise MoetraceError(
            f"these {type_name} weights are too large for the kernels, which decode them to f16; "
            f"divide them by {excess}, and multiply the activations by it"
        )


def _check_exponents(biased: npt.NDArray[np.uint8]) -> None:
    """A larger scale would give NaN. Smaller ones are rounded, which is harmless while they hardly count."""
    blocks = np.bincount(biased, minlength=256)[1:255]  # 0 is a block of zeros, and 255 is NaN anyway
    exponents, (least, most) = np.arange(1, 255) - 127, MXFP4_EXPONENTS
    squares = blocks * 4.0**exponents
    if blocks[exponents > most].any() or squares[exponents < least].sum() > _MOST_LOST_SHARE * squares.sum():
        found = exponents[blocks > 0]
        raise MoetraceError(
            f"these mxfp4 weights have scales from 2^{found[0]} to 2^{found[-1]}, and the kernels take 2^{least} to "
            f"2^{most}; multiply the weights by a power of two, and divide the activations by it"
        )
