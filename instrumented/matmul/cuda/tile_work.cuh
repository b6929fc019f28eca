// How the work on listed tiles is shared among the blocks.
#pragma once
#include "tile.cuh"
#include "tile_list.cuh"

class Work : public TileOrder<ROW_TILES> {
    const Problem& p;
    const TileList& list;

public:
    Work(const Problem& p, const TileList& list, int first_expert, int end_expert, bool skip_if_empty)
        : TileOrder(list, first_expert, end_expert, skip_if_empty), p(p), list(list) {}

    // Stream-k gives every block an equal run of all items' slices. This is where one begins.
    long long start_of(int block) const { return (long long)items() * SLICES * block / gridDim.x; }

    // Holds a barrier.
    Tile open(u32 item, Columns& columns) const {
        const auto [index, row_tile] = place(item);
        const int2 tile = list.tiles[index];
#pragma unroll 1
        for (int column = thread(); column < COLUMNS; column += 32 * WARPS) {
            const int pair = list.pairs[index * COLUMNS + column];
            columns.pair[column] = pair, columns.input[column] = p.input_of(pair);
        }
        __syncthreads();
        return Tile(p, columns, tile.y, tile.x, row_tile);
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
