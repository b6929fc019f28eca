// Quantized experts on tensor cores, over the tiles that quantize_sort.cu has listed.
// Plain tiling has a block for each item that there could be. With STREAM_K the grid fills the GPU once; a block that
// does not reach the end of its last item leaves its sums to mmq_fixup.cu.
#include "tile_work.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS, MIN_BLOCKS)
    KERNEL_NAME(const __grid_constant__ Problem p, const __grid_constant__ TileList list, int first_expert,
                int end_expert, int skip_if_empty) {
    __shared__ Columns columns;
    await_inputs();
    const Work work(p, list, first_expert, end_expert, skip_if_empty);

    if constexpr (!STREAM_K) {
        work.do_whole(blockIdx.y * gridDim.x + blockIdx.x, columns);
    } else {
        const long long start = work.start_of(blockIdx.x);
        int item = start / SLICES, first = start % SLICES, left = work.start_of(blockIdx.x + 1) - start;
        for (; left > 0; ++item, first = 0) {
            const int end = min(SLICES, first + left);
            Tile tile = work.open(item, columns);
            tile.multiply(first, end);
            if (end == SLICES) {
                tile.store();
            } else {
                for (int s = 0; s < STRIPS; ++s)
                    for (int n = 0; n < EIGHTS; ++n) work.partial(blockIdx.x, s, n) = tile.sums[s][n];
            }
            left -= end - first;
            __syncthreads();
        }
    }
}
