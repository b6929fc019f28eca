// Puts pairs into their experts' tiles, in any order: a column's sums do not depend on its place.
// Each block counts all pairs, and places its own run of them. The multiplication waits for this, so loads and
// atomics go in batches, with no branch between them.
#pragma once
#include "tile_list.cuh"

// Over this lane and the earlier ones.
inline int running_sum(int value) {
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int earlier = __shfl_sync(ALL_LANES, value, lane() + WARP - distance);
        if (lane() >= distance) value += earlier;
    }
    return value;
}

// In dynamic shared memory: four numbers for each expert, and for a warp's worth of spare bins.
class Bins {
    static constexpr int THREADS = WARP * SMALL_BLOCK_WARPS, BATCH = 4;
    const Problem& p;
    const TileList& list;
    const int start, end;
    int* const later;    // counts the pairs from `start` on
    int* const ranks;    // counts the earlier ones, and then those of the run as they are placed
    int2* const places;  // an expert's first tile, and the pairs in each

    // Absent pairs and bad ids go to the spare bins.
    int bin_of(int id) const { return u32(id) < p.n_experts ? id : p.n_experts + lane(); }
    int count_of(int expert) const { return later[expert] + ranks[expert]; }

    template <int COUNT> void load_ids(int first, int limit, int (&ids)[COUNT]) const {
        for (int i = 0; i < COUNT; ++i) ids[i] = first + i * THREADS < limit ? p.ids[first + i * THREADS] : -1;
    }

    template <int COUNT> void count_pairs() const {
#pragma unroll 1
        for (int first = thread(); first < p.pairs(); first += COUNT * THREADS) {
            int ids[COUNT];
            load_ids(first, p.pairs(), ids);
            for (int i = 0; i < COUNT; ++i)
                atomicAdd((first + i * THREADS < start ? ranks : later) + bin_of(ids[i]), 1);
        }
    }

    void cut_into_tiles(int min_tiles) const {
        const auto tiles_for = [=](int count) { return max(min_tiles, ceil_div(count, COLUMNS)); };
#pragma unroll 1
        for (int base = WARP * warp(); base < p.n_experts; base += THREADS) {
            const int expert = base + lane(), count = expert < p.n_experts ? count_of(expert) : 0;
            const int tiles = tiles_for(count);
            int2 earlier = {};
#pragma unroll 1
            for (int other = lane(); other < base; other += WARP)
                earlier.x += tiles_for(count_of(other)), earlier.y += count_of(other);
            const int2 through = {__reduce_add_sync(ALL_LANES, earlier.x) + running_sum(tiles),
                                  __reduce_add_sync(ALL_LANES, earlier.y) + running_sum(count)};
            if (expert >= p.n_experts) continue;
            const int first = through.x - tiles, each = per_tile(count, COLUMNS);
            places[expert] = {first, each};
            if (blockIdx.x > 0) continue;
            list.before[expert + 1] = through, list.claims[expert] = 0;
#pragma unroll 1
            for (int i = 0; i < tiles; ++i) list.tiles[first + i] = {expert, max(0, min(each, count - i * each))};
        }
    }

    void place_pairs() const {
#pragma unroll 1
        for (int first = start + thread(); first < end; first += BATCH * THREADS) {
            int ids[BATCH], rank[BATCH];
            int2 place[BATCH];
            load_ids(first, end, ids);
            for (int i = 0; i < BATCH; ++i)
                rank[i] = atomicAdd(ranks + bin_of(ids[i]), 1), place[i] = places[bin_of(ids[i])];
            for (int i = 0; i < BATCH; ++i) {
                if (first + i * THREADS >= end || p.checked(ids[i]) < 0) continue;
                const u32 each = place[i].y, tile = rank[i] < each ? 0 : rank[i] / each;
                list.pairs[(place[i].x + tile) * COLUMNS + rank[i] - tile * each] = first + i * THREADS;
            }
        }
    }

public:
    Bins(const Problem& p, const TileList& list, int run)
        : p(p),
          list(list),
          start(blockIdx.x * run),
          end(min(p.pairs(), start + run)),
          later((int*)dynamic_shared()),
          ranks(later + p.n_experts + WARP),
          places((int2*)(ranks + p.n_experts + WARP)) {}

    // min_tiles is 0 when empty tiles are skipped.
    void list_tiles(int min_tiles) const {
        for (int bin = thread(); bin < p.n_experts + WARP; bin += THREADS) later[bin] = ranks[bin] = 0;
        __syncthreads();
        await_ids(p);
        if (p.pairs() <= BATCH * THREADS)
            count_pairs<BATCH>();
        else
            count_pairs<4 * BATCH>();
        __syncthreads();
        cut_into_tiles(min_tiles);
        __syncthreads();
        place_pairs();
    }
};
