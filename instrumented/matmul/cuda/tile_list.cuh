// The pairs, sorted by expert and cut into column tiles. Mirrors TileList in launches.py.
#pragma once
#include "problem.cuh"

struct TileList {
    int2* before;      // [n_experts + 1]: the tiles and the pairs of earlier experts
    int2* tiles;       // expert, and count of pairs
    int* pairs;        // [tile][COLUMNS]
    int* claims;       // [n_experts]: wgmma's count of claimed items, for the shard that starts there
    float4* partials;  // stream-k: [block][the sums of a tile]
};
static_assert(sizeof(TileList) == TILE_LIST_BYTES, "TileList in launches.py");

// The pairs in each of the fewest tiles of `columns` that hold `count`, spread evenly in eights.
inline int per_tile(int count, int columns) {
    return count > columns ? ceil_div(count, 8 * ceil_div(count, columns)) * 8 : columns;
}

// Numbers the items of a shard's experts. An item is one column tile by one row tile.
template <int ROW_TILES> class TileOrder {
    static constexpr int BAND = 8;
    int first_tile, tiles;

public:
    TileOrder(int first_tile, int tiles) : first_tile(first_tile), tiles(tiles) {}

    TileOrder(const TileList& list, int first_expert, int end_expert, bool skip_if_empty) {
        const int2 first = list.before[first_expert], end = list.before[end_expert];
        first_tile = first.x, tiles = skip_if_empty && first.y == end.y ? 0 : end.x - first.x;
    }

    int items() const { return tiles * ROW_TILES; }
    int end_tile() const { return first_tile + tiles; }

    // The first column tile of an item's band, and how many the band has.
    uint2 band_of(u32 item) const {
        const int earlier = item / (BAND * ROW_TILES) * BAND;
        return {u32(first_tile + earlier), u32(min(BAND, tiles - earlier))};
    }

    // Its column tile and row tile. The former varies fastest within a band, so that an expert's tiles find its
    // weights in L2.
    uint2 place(u32 item) const {
        const auto [first, across] = band_of(item);
        const u32 within = item % (BAND * ROW_TILES);
        return {first + within % across, within / across};
    }
};
