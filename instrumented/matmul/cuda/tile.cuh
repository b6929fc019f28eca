// A block's tile of the output: WARPS * STRIPS strips of one expert by up to COLUMNS pairs.
// Weights and converted activations pass through STAGES stages of dynamic shared memory, a slice at a time.
// A warp decodes only its own strips, once, and multiplies them with every eight columns that hold a pair.
#pragma once
#include "strip.cuh"

constexpr int EIGHTS = COLUMNS / 8;
constexpr int TILE_STRIPS = WARPS * STRIPS;
constexpr int COLUMN_CHUNKS = SLICE / 8;
constexpr int COLUMN_PITCH = COLUMN_CHUNKS + 1;
constexpr int STAGE_BYTES = TILE_STRIPS * STRIP_BYTES + COLUMNS * COLUMN_PITCH * 16;
constexpr int DECODED_STEPS = Format::STEPS < 4 ? Format::STEPS : 4;
constexpr int ROW_TILES = ceil_div(ROW_STRIPS, TILE_STRIPS);
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES, "TileShape.shared_bytes");
static_assert(COLUMNS % PRODUCT_COLUMNS == 0 && STAGES >= 2 && SPAN == 1 && WARP * WARPS % COLUMN_CHUNKS == 0);

// Floats need no decoding, so ldmatrix loads both operands, with K in the tensor cores' own order.
inline Operand float_operand(const u8* lines, int step) {
    const uint4* line = (const uint4*)(lines + lane() % 16 * LINE_PITCH) + lane() / 16 + 4 * step;
    return {load_matrices(line), load_matrices(line + 2)};
}

inline uint4 eight_columns(const uint4* lines, int step) {
    if constexpr (Format::QUANTIZED) return lines[quad() * COLUMN_PITCH + position(part(), step)];
    return load_matrices(lines + lane() % 8 * COLUMN_PITCH + lane() / 8 + 4 * step);
}

// In shared memory. The kernel fills in pair and input.
struct Columns {
    int pair[COLUMNS], input[COLUMNS];
    float scale[COLUMNS];
};

class Tile {
    const Problem& p;
    Columns& columns;
    const int count, first_strip;
    Strip own[STRIPS];

    static u8* strip_lines(int stage, int s) {
        return dynamic_shared() + stage * STAGE_BYTES + (threadIdx.y * STRIPS + s) * STRIP_BYTES;
    }
    static uint4* column_lines(int stage) {
        return (uint4*)(dynamic_shared() + stage * STAGE_BYTES + TILE_STRIPS * STRIP_BYTES);
    }

    void fetch(int slice, int stage) const {
        for (int s = 0; s < STRIPS; ++s) own[s].fetch(p, slice, strip_lines(stage, s));
        const u32 chunk = lane() % COLUMN_CHUNKS;
        const uint4* from = p.halves + slice * COLUMN_CHUNKS + chunk;
#pragma unroll 2
        for (int column = (threadIdx.y * 32 + lane()) / COLUMN_CHUNKS; column < count;
             column += 32 * WARPS / COLUMN_CHUNKS)
            copy_chunk(column_lines(stage) + column * COLUMN_PITCH + chunk,
                       from + u64(u32(columns.input[column])) * PADDED_CHUNKS);
    }

    void multiply_slice(int slice, int stage) {
        Format upper[STRIPS], lower[STRIPS];
        for (int s = 0; s < STRIPS; ++s) own[s].open(slice, 0, strip_lines(stage, s), upper[s], lower[s]);
#pragma unroll
        for (int first = 0; first < Format::STEPS; first += DECODED_STEPS) {
            Operand decoded[DECODED_STEPS][STRIPS];
#pragma unroll
            for (int i = 0; i < DECODED_STEPS; ++i)
                for (int s = 0; s < STRIPS; ++s) {
                    if constexpr (Format::QUANTIZED)
                        decoded[i][s] = operand(upper[s].decode(first + i), lower[s].decode(first + i));
                    else
                        decoded[i][s] = float_operand(strip_lines(stage, s), first + i);
                }
#pragma unroll
            for (int n = 0; n < EIGHTS; ++n) {
                if (n > 0 && n % 2 == 0 && 8 * n >= count) break;  // two at a time, so that their products overlap
#pragma unroll
                for (int i = 0; i < DECODED_STEPS; ++i) {
                    const uint4 values = eight_columns(column_lines(stage) + 8 * n * COLUMN_PITCH, first + i);
                    for (int s = 0; s < STRIPS; ++s) multiply_step(sums[s][n], decoded[i][s], values);
                }
            }
        }
    }

public:
    float4 sums[STRIPS][EIGHTS] = {};

    Tile(const Problem& p, Columns& columns, int count, int expert, int row_tile)
        : p(p), columns(columns), count(count), first_strip(row_tile * TILE_STRIPS + threadIdx.y * STRIPS) {
        for (int s = 0; s < STRIPS; ++s) own[s] = Strip(expert, first_strip + s);
    }

    void load_scales() {
#pragma unroll 1
        for (int column = thread(); column < count; column += 32 * WARPS)
            columns.scale[column] = p.scales[columns.input[column]];
    }

    // Slices first to end - 1. A barrier must lie between the filling of the columns and this.
    void multiply(int first, int end) {
        int filling = 0, stage = 0;
        const auto advance = [](int& index) { index = index + 1 == STAGES ? 0 : index + 1; };
#pragma unroll 1
        for (int slice = first - (STAGES - 1); slice < end; ++slice) {
            if (slice == first) load_scales();
            if (slice >= first) await_copies<STAGES - 2>(), __syncthreads();
            if (slice + STAGES - 1 < end) fetch(slice + STAGES - 1, filling);
            commit_copies();
            advance(filling);
            if (slice >= first) multiply_slice(slice, stage), advance(stage);
        }
    }

    // Calls write(pair, strip, upper, lower) with this lane's scaled sums of each column that holds a pair.
    template <class Write> void for_each_column(Write write) const {
#pragma unroll
        for (int i = 0; i < 2 * EIGHTS; ++i) {
            const int column = i / 2 * 8 + 2 * part() + i % 2;
            if (column >= count) break;
            const int pair = columns.pair[column];
            const float scale = columns.scale[column];
            for (int s = 0; s < STRIPS; ++s) {
                const float4 sum = sums[s][i / 2];
                write(pair, first_strip + s, (i % 2 ? sum.y : sum.x) * scale, (i % 2 ? sum.w : sum.z) * scale);
            }
        }
    }

    void store() const {
        for_each_column(
            [&](int pair, int strip, float upper, float lower) { store_column(p, pair, strip, upper, lower); });
    }
};
