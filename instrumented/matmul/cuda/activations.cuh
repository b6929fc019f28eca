// f32 activations to halves, in the order in which the weights' format decodes.
// They are scaled by a power of two first, so that no magnitude overflows or underflows f16.
#pragma once
#include "formats.cuh"

struct Eight {
    float4 a = {}, b = {};

    Eight() = default;
    // Zeros past the end of the row.
    Eight(const float* row, int at, int k) {
        if (at < k) a = *(const float4*)(row + at), b = *(const float4*)(row + at + 4);
    }

    float largest() const {
        const auto of = [](float4 v) { return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))); };
        return fmaxf(of(a), of(b));
    }

    uint4 halves(float f = 1.0f) const {
        if constexpr (Format::INTERLEAVED)
            return {pack(a.x * f, a.z * f), pack(a.y * f, a.w * f), pack(b.x * f, b.z * f), pack(b.y * f, b.w * f)};
        return {pack(a.x * f, a.y * f), pack(a.z * f, a.w * f), pack(b.x * f, b.y * f), pack(b.z * f, b.w * f)};
    }
};

// The first of the eight values that go to a chunk (16 bytes) of a line of halves: the inverse of position().
inline int source_of(int chunk) {
    return chunk / 32 * 256 + Format::offset(chunk % 8 / 2, chunk % 32 / 8 * 2 + chunk % 2);
}

// The chunk to which the eight values from `first` on go, within a slice. source_of() only reorders bits.
inline int chunk_of(int first) {
    int chunk = 0;
    for (int bit = 1; bit < WARP; bit *= 2) chunk |= first & source_of(bit) ? bit : 0;
    return chunk;
}

inline float largest_of_warp(float value) {
    return __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(value)));
}

inline float largest_of_quad(float value) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

// Brings the largest value to between 2^14 and 2^15. `undo` also makes up for shrunk weights.
struct Scale {
    float apply, undo;
    explicit Scale(float largest) {
        const int exponent = max(15, min(254, int(__float_as_uint(largest) >> 23)));
        apply = __uint_as_float((268 - exponent) << 23);
        undo = __uint_as_float((exponent - 14 + Format::SHRUNK) << 23);
    }
};

// The whole block converts one row of x, under one scale, into row `to` of p.halves.
inline void convert_row(const Problem& p, int input, int to) {
    __shared__ float of_warps[32];
    const float* row = p.x + u64(input) * K;
    const int chunks = PADDED_CHUNKS, threads = 32 * warps();
    float largest = 0;
#pragma unroll 4
    for (int chunk = thread(); chunk < chunks; chunk += threads)
        largest = fmaxf(largest, Eight(row, 8 * chunk, K).largest());
    largest = largest_of_warp(largest);
    if (lane() == 0) of_warps[warp()] = largest;
    __syncthreads();
    const Scale scale(largest_of_warp(lane() < warps() ? of_warps[lane()] : 0.0f));
#pragma unroll 4
    for (int chunk = thread(); chunk < chunks; chunk += threads)
        p.halves[u64(to) * chunks + chunk] = Eight(row, source_of(chunk), K).halves(scale.apply);
    if (thread() == 0) p.scales[to] = scale.undo;
}
