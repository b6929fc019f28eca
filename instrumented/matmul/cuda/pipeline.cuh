// The shared memory through which the wgmma kernel's warps hand on their work: three rings.
//
// An item is up to GROUPS x 64 rows of one expert by COLUMNS pairs. Its weights come a span at a time. Its activations
// come in pieces of PIECE_ATOMS atoms, an atom being two steps of every column.
// If STAGGERED, the warpgroups take turns: each gets its rows of a span as a stage of their own.
#pragma once
#include "ring.cuh"
#include "strip.cuh"

constexpr int ATOM_CHUNKS = ATOM_BYTES / CHUNK;
constexpr int SLICE_ATOMS = 2 * SLICE / ATOM_BYTES;
constexpr int PIECES = SLICES * SLICE_ATOMS / PIECE_ATOMS;
constexpr int SPAN_STAGES = STAGGERED ? GROUPS : 1, STAGE_GROUPS = GROUPS / SPAN_STAGES;
constexpr int GROUP_BYTES = GROUP_ROWS * (Format::QUANTIZED ? LINE_PITCH : ATOM_BYTES);

// The warps of the loading warpgroup: the first lists items, the next copy weights, and the rest gather activations.
constexpr int WEIGHT_WARPS = BULK ? 1 : 2, GATHER_WARPS = GROUP_WARPS - 1 - WEIGHT_WARPS;

static_assert(GROUP_ROWS == 64 && ATOM_BYTES == 128, "what wgmma multiplies, and how it swizzles");
static_assert(SLICE_ATOMS % PIECE_ATOMS == 0 && COLUMNS % PRODUCT_COLUMNS == 0 && COLUMNS <= WGMMA_COLUMNS && !FUSED);
// HALF_TAIL: a row's last slice is at most half full, and gets half the steps. A lane then has one block, not two.
static_assert(!HALF_TAIL || (K % SLICE > 0 && K % SLICE <= SLICE / 2 && SLICE_ATOMS == 4));
static_assert(!STAGGERED || (BULK && Format::QUANTIZED && STAGES > GROUPS));
static_assert(Format::QUANTIZED || (BULK && SLICE_ATOMS == 1), "floats are multiplied as a bulk copy leaves them");

struct Item {
    int expert, first_row, count;
    int groups;                               // that have rows; none after the last item
    int4 inputs[ceil_div(COLUMNS, WARP)][8];  // of every eighth column
    int pair[COLUMNS];
    float scale[COLUMNS];
};

struct Span {
    u8 of_group[STAGE_GROUPS][GROUP_BYTES];
};

struct Piece {
    uint4 atoms[PIECE_ATOMS][COLUMNS][ATOM_CHUNKS];
};

struct Pipeline {
    using Pieces = Ring<Piece, PIECE_STAGES, false>;
    using Spans = Ring<Span, STAGES, !BULK, SPAN_STAGES>;
    using Items = Ring<Item, ITEM_STAGES, true>;

    Piece piece_stages[PIECE_STAGES];
    Span span_stages[STAGES];
    Item item_stages[ITEM_STAGES];
    Pieces::Barriers piece_barriers;
    Spans::Barriers span_barriers;
    Items::Barriers item_barriers;

    Pieces pieces() { return {piece_stages, piece_barriers}; }
    Spans spans(int group = 0) { return {span_stages, span_barriers, STAGGERED ? group : 0}; }
    Items items() { return {item_stages, item_barriers}; }

    void init() {
        piece_barriers.init(WARP * GATHER_WARPS, GROUPS * GROUP_WARPS);
        span_barriers.init(BULK ? 1 : WARP * WEIGHT_WARPS * (WHOLE_CHUNKS ? 1 : 2), STAGE_GROUPS * GROUP_WARPS);
        item_barriers.init(WARP, (GROUPS + 1) * GROUP_WARPS - 1);
        fence_async();
    }

    template <class Work> __forceinline__ void for_each_item(Work work) {
        for (Items ring = items();; ring.finish()) {
            const Item& item = ring.await_full();
            if (uniform(item.groups) == 0) return;
            work(item);
        }
    }
};

static_assert(sizeof(Pipeline) == SHARED_BYTES && SHARED_BYTES <= HOPPER_SHARED_BYTES, "PipelineShape.shared_bytes");
static_assert(sizeof(Piece) % 1024 == 0 && GROUP_BYTES % 1024 == 0, "swizzled lines start on a whole pattern");
