// How the work on listed tiles is laid out and shared. An item is one column tile by one row tile, of the experts in a
// shard.
#pragma once
#include "tile.cuh"
#include "tile_list.cuh"

class Work {
    static constexpr int BAND = 8;
    const Problem& p;
    const TileList& list;
    int first_tile, tiles;

public:
    Work(const Problem& p, const TileList& list, int first_expert, int end_expert, bool skip_if_empty)
        : p(p), list(list) {
        const int2 first = list.before[first_expert], end = list.before[end_expert];
        first_tile = first.x, tiles = skip_if_empty && first.y == end.y ? 0 : end.x - first.x;
    }

    int items() const { return tiles * ROW_TILES; }

    // Stream-k gives every block an equal run of all items' slices. This is where one begins.
    long long start_of(int block) const { return (long long)items() * SLICES * block / gridDim.x; }

    // Holds a barrier. Column tiles vary fastest within a band, so that those of one expert find its weights in L2.
    Tile open(u32 item, Columns& columns) const {
        const u32 band = item / (BAND * ROW_TILES), within = item % (BAND * ROW_TILES);
        const u32 across = min(BAND, tiles - int(band) * BAND), index = first_tile + band * BAND + within % across;
        const int2 tile = list.tiles[index];
#pragma unroll 1
        for (int column = thread(); column < COLUMNS; column += 32 * WARPS) {
            const int pair = list.pairs[index * COLUMNS + column];
            columns.pair[column] = pair, columns.input[column] = p.input_of(pair);
        }
        __syncthreads();
        return Tile(p, columns, tile.y, tile.x, within / across);
    }

    void do_whole(int item, Columns& columns) const {
        if (item >= items()) return;
        Tile tile = open(item, columns);
        tile.multiply(0, SLICES);
        tile.store();
    }

    float4& partial(int block, int s, int n) const {
        return list.partials[((u64(block) * STRIPS + s) * EIGHTS + n) * 32 * WARPS + thread()];
    }
};
