// The three jobs of the wgmma kernel's loading warps. Each runs as far ahead as its ring lets it.
#pragma once
#include "pipeline.cuh"
#include "pipeline_items.cuh"

// While the helper lists the tiles, DRAM would be idle. The guess is that each expert has one.
// Only a part of each item is asked for: DRAM would be idle again while a block read a whole one from L2.
inline void prefetch_first_items(const Problem& p, int first_expert, int end_expert) {
    const ItemOrder order(first_expert, end_expert - first_expert);
#pragma unroll 1
    for (int number = blockIdx.x; number < min(order.items(), PREFETCH_ITEMS * int(gridDim.x)); number += gridDim.x) {
        const auto [expert, row_tile] = order.place(number);
        const int row = row_tile * ITEM_ROWS, bytes = min(ITEM_ROWS, ROWS - row) * ROW_BYTES;
        prefetch_run(p.weights, (u64(expert) * ROWS + row) * ROW_BYTES, min(PREFETCH_BYTES, bytes));
    }
}

// Listing an item loads the count of tiles, then a tile and its pairs, then their scales. By the same guess, the idle
// warpgroups bring the latter into L1 meanwhile, a sector of eight a thread. A prefetch instruction does not.
inline void touch_first_item(const Problem& p, const TileList& list, int first_expert, int end_expert) {
    const ItemOrder order(first_expert, end_expert - first_expert);
    if (blockIdx.x >= order.items()) return;
    const int index = order.place(blockIdx.x).x, at = 8 * thread();
    int bits = at < COLUMNS ? list.pairs[index * COLUMNS + at] | list.tiles[index].x : 0;
    if (at < p.inputs() && p.inputs() <= 8 * 2 * GROUP_WARPS * WARP) bits |= __float_as_uint(p.scales[at]);
    if (bits < 0) *p.bad_id = 1;  // never, but the loads must not be optimised away
}

inline void list_columns(const Problem& p, const TileList& list, int index, Item& item) {
    const int2 tile = list.tiles[index];
    constexpr int TURNS = ceil_div(COLUMNS, WARP);
    int pairs[TURNS];
    float scales[TURNS];
    for (int i = 0; i < TURNS; ++i) pairs[i] = list.pairs[index * COLUMNS + min(WARP * i + lane(), COLUMNS - 1)];
    for (int i = 0; i < TURNS; ++i) scales[i] = p.scales[p.input_of(pairs[i])];
    for (int i = 0; i < TURNS; ++i) {
        (&item.inputs[i][lane() % 8].x)[lane() / 8] = p.input_of(pairs[i]);
        if (const int at = WARP * i + lane(); at < COLUMNS) item.pair[at] = pairs[i], item.scale[at] = scales[i];
    }
    if (lane() == 0) item.expert = tile.x, item.count = tile.y;
}

// An item is claimed only once there is room for it, since a late claim shares the work more evenly.
inline void list_items(const Problem& p, const TileList& list, const ItemOrder& order, int* claims,
                       Pipeline::Items ring) {
#pragma unroll 1
    for (int taken = 0;; ++taken, ring.advance()) {
        Item& item = ring.await_empty();
        const Cut cut = cut_item(order, claim_item(claims, taken));
        if (lane() == 0) item.first_row = cut.first_group * GROUP_ROWS, item.groups = cut.groups;
        if (cut.groups > 0) list_columns(p, list, cut.tile, item);
        arrive(ring.filled());
        if (cut.groups == 0) return;
    }
}

// BULK: a box for each warpgroup. Otherwise strip by strip, which needs no alignment.
inline void copy_weights(const Problem& p, const Item& item, int rank, Pipeline::Spans& ring) {
    const int expert = item.expert, item_row = item.first_row, item_groups = item.groups;
#pragma unroll 1
    for (u32 turn = 0; turn < SPANS * SPAN_STAGES; ++turn, ring.advance()) {
        const int span = turn / SPAN_STAGES, first_group = turn % SPAN_STAGES;
        const int first_row = item_row + first_group * GROUP_ROWS;
        const int groups = STAGGERED ? int(first_group < item_groups) : item_groups;
        Span& stage = ring.await_empty();
        if constexpr (!BULK) {
#pragma unroll 1
            for (int strip = rank; strip < groups * GROUP_WARPS; strip += WEIGHT_WARPS)
                Strip(expert, first_row / STRIP_LINES + strip).fetch(p, span, (u8*)&stage + strip * STRIP_BYTES);
            arrive_after_copies(ring.filled());
            if constexpr (!WHOLE_CHUNKS) arrive(ring.filled());  // a row's end comes by ordinary stores
        } else if (lane() == 0) {
            arrive_and_expect(ring.filled(), groups * GROUP_BYTES);
#pragma unroll 1
            for (int group = 0; group < groups; ++group)
                copy_box(stage.of_group[group], p.weights_map, first_word(span),
                         expert * ROWS + first_row + group * GROUP_ROWS, ring.filled());
        }
        __syncwarp();
    }
}

// A token's activations are stored once for all its experts, so they are gathered by cp.async. Eight lanes take every
// eighth column. These few warps must keep up with all the tensor cores, so a copy costs them two instructions: wide
// items are copied in whole sixteens, and the inputs come four at a time and a turn ahead.
inline void gather_columns(const Problem& p, const Item& item, int rank, Pipeline::Pieces& ring) {
    constexpr int LINES = GATHER_WARPS * WARP / ATOM_CHUNKS, FOURS = ceil_div(COLUMNS, WARP);
    const u32 own = rank * WARP + lane(), chunk = own % ATOM_CHUNKS, first_line = own / ATOM_CHUNKS;
    const int count = uniform(item.count);
    const u8* of_piece = (const u8*)(p.halves + chunk);
#pragma unroll 1
    for (int piece = 0; piece < PIECES; ++piece, of_piece += PIECE_ATOMS * ATOM_BYTES, ring.advance()) {
#pragma unroll
        for (int turn = 0; turn < 8 / LINES; ++turn) {
            const u32 line = first_line + LINES * turn;
            int4 next = item.inputs[0][line];
            uint4* const to = &(turn ? ring.current() : ring.await_empty()).atoms[0][line][chunk ^ line];
#pragma unroll
            for (int four = 0; four < FOURS; ++four) {
                if (four > 0 && WARP * four >= count) break;
                const u32 inputs[] = {u32(next.x), u32(next.y), u32(next.z), u32(next.w)};
                if (four + 1 < FOURS) next = item.inputs[four + 1][line];
                for (int i = 0, column = WARP * four; i < 4 && column < COLUMNS; ++i, column += 8) {
                    const u8* from = of_piece + u64(inputs[i]) * (PADDED_CHUNKS * CHUNK);
                    if (COLUMNS > 16 ? i >= 2 && WARP * four + 16 >= count : column + line >= count) break;
                    for (int atom = 0; atom < PIECE_ATOMS; ++atom)
                        if (!HALF_TAIL || piece * PIECE_ATOMS + atom < SLICES * SLICE_ATOMS - 2)
                            copy_async(to + (atom * COLUMNS + column) * ATOM_CHUNKS, from + atom * ATOM_BYTES, CHUNK);
                }
            }
        }
        arrive_after_copies(ring.filled());
    }
}
