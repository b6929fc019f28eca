// How the wgmma kernel's work is cut into items, and which block takes which.
#pragma once
#include "tile_list.cuh"

constexpr int ITEM_ROWS = GROUPS * GROUP_ROWS, ROW_GROUPS = ceil_div(ROWS, GROUP_ROWS);
using ItemOrder = TileOrder<ceil_div(ROWS, ITEM_ROWS)>;

// The number of this block's next item. Multiprocessors differ in their pace, so only the first items are dealt out;
// the rest go to whichever block asks first. The whole warp calls this.
inline int claim_item(int* claims, int taken) {
    if (taken < ITEM_STAGES) return taken * gridDim.x + blockIdx.x;
    return ITEM_STAGES * gridDim.x + uniform(lane() == 0 ? atomicAdd(claims, 1) : 0);
}

// Of one column tile, so many groups of 64 rows; none past the last item.
struct Cut {
    int tile = 0, first_group = 0, groups = 0;

    Cut() = default;
    Cut(int tile, int first_group, int height)
        : tile(tile), first_group(first_group), groups(min(height, ROW_GROUPS - first_group)) {}
};

// Cuts the work from item `start` on into at most `room` items, of as few groups as that allows, and gives one of them.
// They cover the rest of its band, whose first column `start` is in, and then all later tiles.
inline Cut cut_rest(const ItemOrder& order, int start, u32 room, u32 number) {
    const auto [first_tile, across] = order.band_of(start);
    const u32 first_group = order.place(start).y * GROUPS, later_tiles = order.end_tile() - first_tile - across;
    u32 height = GROUPS, in_band = 0, in_later = 0;
#pragma unroll
    for (u32 tried = GROUPS; tried > 0; --tried) {
        const u32 band = across * ceil_div(ROW_GROUPS - first_group, tried);
        const u32 later = later_tiles * ceil_div(ROW_GROUPS, tried);
        if (band + later <= room) height = tried, in_band = band, in_later = later;
    }
    if (number < in_band) return Cut(first_tile + number % across, first_group + number / across * height, height);
    number -= in_band;
    if (number >= in_later) return {};
    return Cut(first_tile + across + number % later_tiles, number / later_tiles * height, height);
}

// A round is an item for each block. An incomplete last round would leave blocks idle, so its work is cut anew.
inline Cut cut_item(const ItemOrder& order, int number) {
    const int in_whole_rounds = order.items() - u32(order.items()) % gridDim.x;
    if (in_whole_rounds < order.items()) {
        const int start = in_whole_rounds - (order.place(in_whole_rounds).x - order.band_of(in_whole_rounds).x);
        if (number >= start) return cut_rest(order, start, in_whole_rounds + gridDim.x - start, number - start);
    }
    if (number >= order.items()) return {};
    const auto [tile, row_tile] = order.place(number);
    return Cut(tile, row_tile * GROUPS, GROUPS);
}
