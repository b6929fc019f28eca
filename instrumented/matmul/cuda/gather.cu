// sync_fallback: the activations as halves, in the order in which the host has sorted the pairs.
#include "activations.cuh"

extern "C" __global__ void __launch_bounds__(WARP* SMALL_BLOCK_WARPS)
    KERNEL_NAME(const __grid_constant__ Problem p, const int* sorted_pairs) {
    convert_row(p, p.input_of(sorted_pairs[blockIdx.x]), blockIdx.x);
}
