// A strip is the 16 weight rows of one tensor-core product. One warp copies it to shared memory a slice at a time.
// With FUSED, its lower 8 lines are the gate's rows, so that a lane ends up with both inputs of its SwiGLU.
//
// Copies are 16 aligned bytes. Unless ALIGNED says that slices are too, a line is the aligned window around its slice.
#pragma once
#include "formats.cuh"

#ifndef LINE_LANES
#define LINE_LANES 8
#endif
#ifndef READ_ONCE
#define READ_ONCE 0
#endif

constexpr int STRIP_ROWS = FUSED ? 8 : 16;
constexpr int LINE_CHUNKS = ceil_div(Format::BYTES + (ALIGNED ? 0 : 14), 16);
constexpr int LINE_PITCH = (LINE_CHUNKS | 1) * 16;
constexpr int STRIP_BYTES = 16 * LINE_PITCH;

inline int strips(const Problem& p) { return u32(p.rows + STRIP_ROWS - 1) / STRIP_ROWS; }

// `size` bytes and zeros up to 16: by cp.async, or through registers.
template <bool ONCE = false> inline void copy_chunk(void* to, const void* from, int size = 16) {
    if constexpr (CP_ASYNC) {
        copy_async<ONCE>(to, from, size);
    } else if (size == 16) {
        *(uint4*)to = load_streaming(from);
    } else {
        for (int i = 0; i < 8; ++i) ((u16*)to)[i] = 2 * i < size ? ((const u16*)from)[i] : 0;
    }
}

struct Strip {
    u64 start;  // of the first row, in bytes
    int rows;   // that exist from the first on

    Strip() = default;
    Strip(const Problem& p, int expert, int index)
        : start((u64(u32(expert)) * u32(p.rows) + u32(index * STRIP_ROWS)) * u32(p.row_bytes)),
          rows(expert < 0 ? 0 : p.rows - index * STRIP_ROWS) {}

    // Lines of missing rows keep what they held: their sums are never stored. Past the end of a row come zeros.
    void fetch(const Problem& p, int slice, u8* lines) const {
        if constexpr (LINE_LANES == 0) fetch_old(p, slice, lines);
        else if (ALIGNED || (slice + 1) * Format::BYTES + 16 <= p.row_bytes) fetch_lines<false>(p, slice, lines);
        else fetch_lines<true>(p, slice, lines);
    }

    template <bool CLIPPED> void fetch_lines(const Problem& p, int slice, u8* lines) const {
        constexpr int LANES = LINE_LANES ? LINE_LANES : 8;
        const u32 skew = ALIGNED ? 0 : start % 16, along = skew + slice * Format::BYTES, chunk = u32(lane()) % LANES;
        const u64 base = start - skew + (ALIGNED ? along : 0);
#pragma unroll
        for (int first = 0; first < 16; first += 32 / LANES) {
            const u32 own = u32(lane()) / LANES, row = first % STRIP_ROWS + own % STRIP_ROWS, row_start = row * p.row_bytes;
            const u32 at = (ALIGNED ? row_start : (row_start + along) & ~15) + 16 * chunk;
            const u8* from = (FUSED && first + own >= 8 ? p.gate : p.weights) + base + at;
            u8* to = lines + own * LINE_PITCH + 16 * chunk + first * LINE_PITCH;
#pragma unroll
            for (int i = 0; i < LINE_CHUNKS; i += LANES) {
                const int size = CLIPPED ? max(0, min(16, int(skew + row_start + p.row_bytes - at) - 16 * i)) : 16;
                if (int(row) < rows && i + chunk < LINE_CHUNKS) copy_chunk<READ_ONCE>(to + 16 * i, from + 16 * i, size);
            }
        }
    }

    void fetch_old(const Problem& p, int slice, u8* lines) const {
        const u32 skew = ALIGNED ? 0 : start % 16, along = skew + slice * Format::BYTES;
        const u64 base = start - skew + (ALIGNED ? along : 0);
#pragma unroll
        for (int first = 0; first < 16 * LINE_CHUNKS; first += 32) {
            const u32 line = u32(first + lane()) / LINE_CHUNKS, chunk = u32(first + lane()) % LINE_CHUNKS;
            const u32 row = line % STRIP_ROWS, row_start = row * p.row_bytes;
            const u32 at = (ALIGNED ? row_start : (row_start + along) & ~15) + 16 * chunk;
            const int size = ALIGNED ? 16 : max(0, min(16, int(skew + row_start + p.row_bytes - at)));
            const u8* matrix = FUSED && line >= 8 ? p.gate : p.weights;
            if (line < 16 && int(row) < rows)
                copy_chunk<READ_ONCE>(lines + line * LINE_PITCH + 16 * chunk, matrix + base + at, size);
        }
    }

    // Eight rows are a multiple of 16 bytes, so a lane's two lines have one skew.
    void open(const Problem& p, int slice, const u8* lines, Format& upper, Format& lower) const {
        const int skew = ALIGNED ? 0 : (u32(start) + quad() * p.row_bytes + slice * Format::BYTES) % 16;
        upper.open(lines + quad() * LINE_PITCH, skew);
        lower.open(lines + (quad() + 8) * LINE_PITCH, skew);
    }
};

// Stores one column of a lane's sums.
inline void store_column(const Problem& p, int pair, int strip, float upper, float lower) {
    const int row = strip * STRIP_ROWS + quad();
    float* out = p.out + u64(pair) * p.rows + row;
    if (row < p.rows) out[0] = FUSED ? swiglu(upper, lower) : upper;
    if (!FUSED && row + 8 < p.rows) out[8] = lower;
}
