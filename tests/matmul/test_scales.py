"""Weights that the kernels would get wrong are refused."""

import numpy as np
import pytest
from matmul.cases import QUANTIZED

from moetrace.instrumented.matmul.random_blocks import random_blocks
from moetrace.instrumented.matmul.scales import check_scales, scale_bytes
from moetrace.rules.errors import MoetraceError


def is_taken(blocks_by_exponent):
    scales = np.repeat([127 + exponent for exponent in blocks_by_exponent], list(blocks_by_exponent.values()))
    try:
        check_scales("mxfp4", scales.astype(np.uint8)[:, None])
    except MoetraceError:
        return False
    return True


@pytest.mark.parametrize(
    ("blocks_by_exponent", "taken"),
    [
        pytest.param({-15: 1000, 9: 1}, True, id="both_ends"),
        pytest.param({-7: 1000, -60: 9000}, True, id="dead_experts"),
        pytest.param({-127: 1000}, True, id="an_empty_cache"),
        pytest.param({-7: 1000, 128: 1}, True, id="nan"),
        pytest.param({-7: 1000, 10: 1}, False, id="one_too_large"),
        pytest.param({-16: 1000}, False, id="all_too_small"),
        pytest.param({-18: 1000, -14: 1}, False, id="most_too_small"),
    ],
)
def test_mxfp4_scales(blocks_by_exponent, taken):
    assert is_taken(blocks_by_exponent) == taken


@pytest.mark.parametrize(
    ("type_name", "largest", "divisor"),
    [
        ("q4_K", [17, 0], 2),
        ("q4_K", [-16, 100], 2),
        ("q5_K", [0, 5000], 8),
        ("q8_0", [-512], 2),
        ("q6_K", [60000], 4096),
    ],
)
def test_one_large_block_is_refused_until_it_is_divided_as_told(type_name, largest, divisor):
    scales = np.float16([[1e-3] * len(largest), [np.nan] * len(largest), [np.inf] * len(largest), largest])
    with pytest.raises(MoetraceError, match=f"these {type_name} weights are too large .* divide them by {divisor},"):
        check_scales(type_name, scales.view(np.uint8))
    check_scales(type_name, (scales / divisor).view(np.uint8))


@pytest.mark.parametrize("type_name", QUANTIZED)
@pytest.mark.parametrize("k", [32, 2**18])
def test_random_weights_are_taken_at_any_length(type_name, k):
    assert check_scales(type_name, random_blocks(type_name, 1000, k, 0)[:, scale_bytes(type_name)]) is None
