// A strip is the 16 weight rows of one tensor-core product. One warp copies it to shared memory a span at a time:
// SPAN slices of each row, since longer runs get more out of DRAM.
// With FUSED, its lower 8 lines are the gate's rows, so that a lane ends up with both inputs of its SwiGLU.
//
// Copies are 16 aligned bytes. Unless spans are aligned too, a line is the aligned window around its span.
// Bulk copies also step from row to row in whole chunks, so that rows off a chunk drift along their lines: see
// bundle_strides in layout.py.
#pragma once
#include "formats.cuh"

constexpr int STRIP_ROWS = FUSED ? STRIP_LINES / 2 : STRIP_LINES;
constexpr int ROW_STRIPS = ceil_div(ROWS, STRIP_ROWS);
constexpr int SPAN_BYTES = SPAN * Format::BYTES, SPANS = SLICES / SPAN;
constexpr int SIZE_BITS = CHUNK | SPAN_BYTES | ROW_BYTES, GRAIN = SIZE_BITS & -SIZE_BITS;  // spans start on it
constexpr bool ALIGNED = K % SLICE == 0 && GRAIN == CHUNK;
constexpr bool WHOLE_CHUNKS = ROWS * u64(ROW_BYTES) % 16 == 0;  // in an expert, so none straddles the tensor's end
constexpr bool DRIFTS = BULK && ROW_BYTES % CHUNK > 0;

constexpr int drift(int row) {
    return (row & 1) * ROW_BYTES % CHUNK + (row & 2) * ROW_BYTES % CHUNK + (row & 4) * ROW_BYTES % CHUNK;
}

constexpr int SPAN_GRAIN = (CHUNK | SPAN_BYTES) & -(CHUNK | SPAN_BYTES);
constexpr int MOST_SKEW = DRIFTS ? drift(BUNDLE_ROWS - 1) + (SPANS > 1) * (CHUNK - SPAN_GRAIN) : CHUNK - GRAIN;
constexpr int LINE_CHUNKS = ceil_div(SPAN_BYTES + MOST_SKEW, CHUNK);
constexpr int STRIP_BYTES = STRIP_LINES * LINE_PITCH;
static_assert(SLICES % SPAN == 0 && LINE_PITCH == CHUNK * (LINE_CHUNKS | (SPAN == 1 || ROW_BYTES % CHUNK > 0)),
              "line_pitch in layout.py");
static_assert(!DRIFTS || (BUNDLE_ROWS == 8 && ROW_BYTES % 2 == 0 && ROWS % BUNDLE_ROWS == 0),
              "a strip is whole bundles");

// Where a bulk copy of a span starts in a row.
inline int first_word(int span) { return span * SPAN_BYTES / CHUNK * (CHUNK / 4); }

// 16 bytes, of which those past the `left` that exist become zeros: by cp.async, or through registers.
// cp.async may touch all 16. Compare `left` itself: ptxas 13.0 miscompiles a comparison with its clamped value.
inline void copy_chunk(void* to, const void* from, int left = 16) {
    if constexpr (CP_ASYNC && WHOLE_CHUNKS) {
        copy_async(to, from, max(0, min(16, left)));
    } else if (left < 16) {
#pragma unroll 1
        for (int i = 0; i < 16; ++i) ((u8*)to)[i] = i < left ? ((const u8*)from)[i] : 0;
    } else if constexpr (CP_ASYNC) {
        copy_async(to, from, 16);
    } else {
        *(uint4*)to = load_streaming(from);
    }
}

struct Strip {
    u32 first_row;  // of the whole tensor
    u64 start;      // the same in bytes
    int rows;       // that exist from the first on

    Strip() = default;
    Strip(int expert, int index)
        : first_row(u32(expert) * ROWS + index * STRIP_ROWS),
          start(u64(first_row) * ROW_BYTES),
          rows(expert < 0 ? 0 : ROWS - index * STRIP_ROWS) {}

    bool has(int row) const { return ROWS % STRIP_ROWS == 0 || row < rows; }
    u32 skew() const { return WHOLE_CHUNKS && STRIP_ROWS * ROW_BYTES % 16 == 0 ? 0 : start % 16; }

    // Asks L2 for so many bytes from the first row on, as far as the expert has them; with FUSED, for the gate's too.
    void prefetch(const Problem& p, int bytes) const {
        if (u64(rows) * ROW_BYTES < bytes) bytes = rows * ROW_BYTES;
        prefetch_run(p.weights, start, bytes);
        if (FUSED) prefetch_run(p.gate, start, bytes);
    }

    // Lines of missing rows keep what they held: their sums are never stored. Past the end of a row come zeros.
    void fetch(const Problem& p, int span, u8* lines) const {
        // Requests to L2 cost more than idle lanes, so an instruction copies whole lines.
        constexpr int LANES = LINE_CHUNKS <= 8 ? 8 : LINE_CHUNKS <= 16 ? 16 : 32;
        constexpr bool CLIPPED = K % SLICE != 0 || !WHOLE_CHUNKS;
        if (rows <= 0) return;
        const u32 along = skew() + span * SPAN_BYTES, own = u32(lane()) / LANES, chunk = u32(lane()) % LANES;
        const u64 base = start - skew() + (ALIGNED ? along : 0);
        u8* to = lines + (own * LINE_PITCH + 16 * chunk);
#pragma unroll
        for (int first = 0; first < 16; first += 32 / LANES) {
            // The whole chunks before line `first` are kept a constant, which folds into the instruction.
            const int before = first % STRIP_ROWS * ROW_BYTES;
            const u32 row_start = before % 16 + own * ROW_BYTES;
            const u32 at = (ALIGNED ? row_start : (row_start + along) & ~15) + 16 * chunk;
            const u8* from = (FUSED && first >= 8 ? p.gate : p.weights) + base + at;
#pragma unroll
            for (int i = 0; i < LINE_CHUNKS; i += LANES) {
                const int left = skew() + row_start + ROW_BYTES - at - 16 * i;
                if (i + chunk < LINE_CHUNKS && has(first % STRIP_ROWS + own) && (ALIGNED || CLIPPED || left > 0))
                    copy_chunk(to + (first * LINE_PITCH + 16 * i), from + (before / 16 * 16 + 16 * i),
                               CLIPPED ? left : 16);
            }
        }
    }

    // Slice `within` of a span. `halved` gives lane p block p as its first, where it would have block 2p.
    void open(int span, int within, const u8* lines, Format& upper, Format& lower, bool halved = false) const {
        const auto open_line = [&](auto& format, int line, int row) {
            const u32 along = span * SPAN_BYTES, ahead = within * Format::BYTES;
            const u32 row_skew = DRIFTS ? drift(row) : skew() + row * ROW_BYTES;
            const u32 at = GRAIN == CHUNK ? 0 : DRIFTS ? row_skew + along % CHUNK : (row_skew + along) % CHUNK;
            const u32 in_word = SPAN_BYTES % 4 ? at % 4 : row_skew % 4;  // the latter is the same for every span
            const int back = halved ? part() * (Format::BYTES / 8) : 0;
            format.open(lines + line * LINE_PITCH + at / 4 * 4 + ahead / 4 * 4,
                        int((GRAIN < 4 ? in_word : 0) + ahead % 4) - back);
            if constexpr (DRIFTS && K % SLICE > 0)
                if (within == SPAN - 1 && span == SPANS - 1) format.end_after(K % SLICE, halved ? 32 : 64);
        };
        open_line(upper, quad(), quad());
        open_line(lower, quad() + 8, FUSED || ROW_BYTES % 2 == 0 ? quad() : quad() + 8);
    }
};

// Stores one column of a lane's sums.
template <bool WHOLE_STRIPS = false>
inline void store_column(const Problem& p, int pair, int strip, float upper, float lower) {
    const int row = strip * STRIP_ROWS + quad();
    float* out = p.out + u64(pair) * ROWS + row;
    if (WHOLE_STRIPS || row < ROWS) out[0] = FUSED ? swiglu(upper, lower) : upper;
    if (!FUSED && (WHOLE_STRIPS || row + 8 < ROWS)) out[8] = lower;
}
