// sync_fallback: cuBLAS's results back to the rows of their pairs. Grid: (pairs, groups of rows).
#include "problem.cuh"

extern "C" __global__ void __launch_bounds__(WARP* SMALL_BLOCK_WARPS)
    KERNEL_NAME(const __grid_constant__ Problem p, const int* sorted_pairs, const float* sorted_out) {
    const int row = blockIdx.y * 32 * warps() + thread();
    if (row >= ROWS) return;
    p.out[u64(sorted_pairs[blockIdx.x]) * ROWS + row] = sorted_out[u64(blockIdx.x) * ROWS + row] * p.scales[blockIdx.x];
}
