// A strip is the 16 weight rows of one tensor-core product. One warp copies it to shared memory a slice at a time.
// With FUSED, its lower 8 lines are the gate's rows, so that a lane ends up with both inputs of its SwiGLU.
//
// Copies are 16 aligned bytes. Unless slices are aligned too, a line is the aligned window around its slice.
#pragma once
#include "formats.cuh"

constexpr int STRIP_ROWS = FUSED ? 8 : 16;
constexpr int ROW_STRIPS = ceil_div(ROWS, STRIP_ROWS);
constexpr bool ALIGNED = K % SLICE == 0 && Format::BYTES % 16 == 0;
constexpr bool WHOLE_CHUNKS = ROWS * u64(ROW_BYTES) % 16 == 0;  // in an expert, so none straddles the tensor's end
constexpr int LINE_CHUNKS = ceil_div(Format::BYTES + (ALIGNED ? 0 : 14), 16);
constexpr int LINE_PITCH = (LINE_CHUNKS | 1) * 16;
constexpr int STRIP_BYTES = 16 * LINE_PITCH;

// 16 bytes, of which those past the `left` that exist become zeros: by cp.async, or through registers.
// cp.async may touch all 16. Compare `left` itself: ptxas 13.0 miscompiles a comparison with its clamped value.
inline void copy_chunk(void* to, const void* from, int left = 16) {
    if constexpr (CP_ASYNC && WHOLE_CHUNKS) {
        copy_async(to, from, max(0, min(16, left)));
    } else if (left < 16) {
#pragma unroll 1
        for (int i = 0; i < 8; ++i) ((u16*)to)[i] = 2 * i < left ? ((const u16*)from)[i] : 0;
    } else if constexpr (CP_ASYNC) {
        copy_async(to, from, 16);
    } else {
        *(uint4*)to = load_streaming(from);
    }
}

struct Strip {
    u64 start;  // of the first row, in bytes
    int rows;   // that exist from the first on

    Strip() = default;
    Strip(int expert, int index)
        : start((u64(u32(expert)) * ROWS + u32(index * STRIP_ROWS)) * ROW_BYTES),
          rows(expert < 0 ? 0 : ROWS - index * STRIP_ROWS) {}

    bool has(int row) const { return ROWS % STRIP_ROWS == 0 || row < rows; }
    u32 skew() const { return WHOLE_CHUNKS ? 0 : start % 16; }

    // Lines of missing rows keep what they held: their sums are never stored. Past the end of a row come zeros.
    void fetch(const Problem& p, int slice, u8* lines) const {
        // Requests to L2 cost more than idle lanes, so an instruction copies whole lines.
        constexpr int LANES = LINE_CHUNKS <= 8 ? 8 : LINE_CHUNKS <= 16 ? 16 : 32;
        constexpr bool CLIPPED = K % SLICE != 0 || !WHOLE_CHUNKS;
        if (rows <= 0) return;
        const u32 along = skew() + slice * Format::BYTES, own = u32(lane()) / LANES, chunk = u32(lane()) % LANES;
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

    // Eight rows are a multiple of 16 bytes, so a lane's two lines have one skew.
    void open(int slice, const u8* lines, Format& upper, Format& lower) const {
        const int line_skew = ALIGNED ? 0 : (skew() + quad() * ROW_BYTES + slice * Format::BYTES) % 16;
        upper.open(lines + quad() * LINE_PITCH, line_skew);
        lower.open(lines + (quad() + 8) * LINE_PITCH, line_skew);
    }
};

// Stores one column of a lane's sums.
inline void store_column(const Problem& p, int pair, int strip, float upper, float lower) {
    const int row = strip * STRIP_ROWS + quad();
    float* out = p.out + u64(pair) * ROWS + row;
    if (row < ROWS) out[0] = FUSED ? swiglu(upper, lower) : upper;
    if (!FUSED && row + 8 < ROWS) out[8] = lower;
}
