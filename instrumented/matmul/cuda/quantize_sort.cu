// The two helpers of tiled kernels in one launch. The first blocks list the tiles of one expert each; the rest convert
// a row each. Dynamic shared memory: a count for each expert.
#include "activations.cuh"
#include "slots.cuh"
#include "tile_list.cuh"

// min_tiles is 0 when empty tiles are skipped.
inline void list_tiles(const Problem& p, const TileList& list, int expert, int columns, int min_tiles) {
    int* counts = (int*)dynamic_shared();
    for (int other = thread(); other < expert; other += 32 * warps()) counts[other] = 0;
    const Slots slots(p, expert);
#pragma unroll 4
    for (int pair = thread(); pair < p.pairs(); pair += 32 * warps()) {
        const int id = p.ids[pair];
        if (u32(id) < u32(expert)) atomicAdd(counts + id, 1);
    }
    __syncthreads();

    const auto tiles_for = [=](int count) { return max(min_tiles, ceil_div(count, columns)); };
    int first = 0, pairs = 0;
    for (int other = lane(); other < expert; other += 32) first += tiles_for(counts[other]), pairs += counts[other];
    first = __reduce_add_sync(ALL_LANES, first), pairs = __reduce_add_sync(ALL_LANES, pairs);

    const int tiles = tiles_for(slots.count), each = per_tile(slots.count, columns);
    if (thread() == 0) list.before[expert + 1] = {first + tiles, pairs + slots.count};
    for (int i = thread(); i < tiles; i += 32 * warps())
        list.tiles[first + i] = {expert, max(0, min(each, slots.count - i * each))};
    slots.for_each([&](int rank, int pair) { list.pairs[(first + rank / each) * columns + rank % each] = pair; });
}

extern "C" __global__ void __launch_bounds__(WARP* SMALL_BLOCK_WARPS)
    KERNEL_NAME(const __grid_constant__ Problem p, const __grid_constant__ TileList list, int columns, int min_tiles) {
    await_inputs();
    flag_bad_ids(p);
    const int input = int(blockIdx.x) - p.n_experts;
    if (input < 0)
        list_tiles(p, list, blockIdx.x, columns, min_tiles);
    else
        convert_row(p, input, input);
}
