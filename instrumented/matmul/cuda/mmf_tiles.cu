// Float experts on tensor cores through shared-memory tiles, which ldmatrix turns into operands with no decoding.
// An expert's tokens are spread over as many blocks as quantize_sort.cu has listed tiles for it.
// Grid: (the column tiles that there could be, row tiles).
#include "tile_work.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS, MIN_BLOCKS)
    KERNEL_NAME(const __grid_constant__ Problem p, const __grid_constant__ TileList list) {
    __shared__ Columns columns;
    await_inputs();
    Work(p, list, 0, p.n_experts, false).do_whole(blockIdx.y * gridDim.x + blockIdx.x, columns);
}
