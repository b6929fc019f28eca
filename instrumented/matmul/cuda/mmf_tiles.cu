// Float experts on tensor cores through shared-memory tiles, with several blocks across an expert's tokens.
// Grid: (blocks across the tokens, row tiles, experts).
#include "slots.cuh"
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS, MIN_BLOCKS) KERNEL_NAME(const __grid_constant__ Problem p) {
    __shared__ Columns columns;
    await_ids(p);
    flag_bad_ids(p);
    const int expert = blockIdx.z;
    const Slots slots(p, expert);
    const int per_tile = slots.per_tile(COLUMNS);

    for (int first = blockIdx.x * per_tile; first < slots.count; first += gridDim.x * per_tile) {
        slots.for_each([&](int rank, int pair) {
            if (u32(rank - first) < per_tile) columns.pair[rank - first] = pair, columns.input[rank - first] = slots.input_of(pair);
        });
        __syncthreads();
        Tile tile(p, columns, min(per_tile, slots.count - first), expert, blockIdx.y);
        tile.multiply(0, slices(p));
        tile.store();
        __syncthreads();
    }
}
