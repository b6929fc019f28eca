"""The numbers on which Python and CUDA must agree. Every kernel is compiled with each of them as a macro.

The CUDA sources define none of them, and hold their own assumptions against them with `static_assert`.
"""

from moetrace.rules.cuda import ceilings, grouped

WARP = 32
CHUNK = 16  # bytes in one copy
STEP = 32  # weights of a row in one step
FULL_STEPS = 8  # in a slice of a quantized type
STRIP_LINES = 16  # rows of weights in one tensor-core product
PRODUCT_COLUMNS = 8  # tokens in one
BUNDLE_ROWS = 8  # so many rows of an even length end on a chunk

# MMVQ
MAX_PAIRS = grouped.MAX_PAIRS
GENERIC_WIDTH = ceilings.BASE_CEILING
STREAM_WARPS = 16  # the most in a block
GROUPING_BYTES = 3 * 1024  # the static shared memory of `grouped`

# Blocks
SMALL_BLOCK_WARPS = 8  # the most in MMVF, untiled MMF and the helpers
READ_CHUNKS = 2  # of each thread, in the kernel that only reads

# wgmma
GROUP_WARPS = 4  # in a warpgroup
GROUP_ROWS = GROUP_WARPS * STRIP_LINES
WGMMA_COLUMNS = 192  # the most: what the registers of three warpgroups hold
HOPPER_SHARED_BYTES = 227 * 1024
ATOM_BYTES = 128  # of a line that is swizzled as a whole
HELD_SLICES = 4  # of activations, in the registers of a warp that converts them

# The stack and its expert cache
MAX_EXPERTS = 1024  # top-k and the cache's planner give each expert a thread of one block
CACHE_STATE_BYTES = 64 * 1024
CACHE_TOTAL_NAMES = ("hits", "misses", "predicted", "useful")
CACHE_TOTALS = len(CACHE_TOTAL_NAMES)

MACROS = tuple((name, value) for name, value in list(globals().items()) if isinstance(value, int))
