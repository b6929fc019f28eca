// Stream-k's second launch, on the same grid. A block that finished an item begun by others adds their sums to the
// output, always in the same order.
#include "tile_work.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    KERNEL_NAME(const __grid_constant__ Problem p, const __grid_constant__ TileList list, int first_expert,
                int end_expert, int skip_if_empty) {
    __shared__ Columns columns;
    await_inputs();
    const Work work(p, list, first_expert, end_expert, skip_if_empty);
    const long long start = work.start_of(blockIdx.x), item_start = start - start % SLICES;
    if (start == item_start || work.start_of(blockIdx.x + 1) < item_start + SLICES) return;

    Tile tile = work.open(start / SLICES, columns);
    tile.load_scales();
    for (int block = blockIdx.x - 1; work.start_of(block + 1) > item_start; --block) {
        if (work.start_of(block) == work.start_of(block + 1)) continue;
        for (int s = 0; s < STRIPS; ++s)
            for (int n = 0; n < EIGHTS; ++n) tile.sums[s][n] += work.partial(block, s, n);
    }
    __syncthreads();
    // Each address has one writer, so the atomics only save waiting for a load.
    tile.for_each_column([&](int pair, int strip, float upper, float lower) {
        const int row = 16 * strip + quad();
        float* out = p.out + u64(pair) * ROWS + row;
        if (row < ROWS) atomicAdd(out, upper);
        if (row + 8 < ROWS) atomicAdd(out + 8, lower);
    });
}
