// What every kernel is told, and how a warp's lanes map onto a tensor-core product.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#include <ptx.cuh>

constexpr u32 ALL_LANES = 0xffffffff;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Mirrors Problem in launches.py. A pair is token * top_k + slot: the index into ids, and the row of out.
struct Problem {
    const u8* weights;
    const u8* gate;
    const float* x;
    const int* ids;
    float* out;
    int* bad_id;
    uint4* halves;  // x as quantize.cu leaves it: [input][padded_k / 8]
    float* scales;  // [input]
    int n_experts, rows, k, width, top_k, ne11, row_bytes, padded_k;

    int pairs() const { return width * top_k; }
    int input_of(int pair) const { return ne11 == 1 ? pair / top_k : pair; }

    // -1, and the flag raised, for an id that names no expert.
    int expert_of(int pair) const {
        const int id = ids[pair];
        if (u32(id) < u32(n_experts)) return id;
        *bad_id = 1;
        return -1;
    }
};

// Blocks are (32, y, z). In a product of 16 weight rows with 8 token columns, the four lanes of quad q hold rows q and
// q + 8 and column q, a quarter of K each. Lane `part` of the quad gets the sums of columns 2 * part and the next.
inline int lane() { return threadIdx.x % 32; }
inline int quad() { return lane() / 4; }
inline int part() { return lane() % 4; }
inline int warp() { return threadIdx.z * blockDim.y + threadIdx.y; }
inline int warps() { return blockDim.z * blockDim.y; }
inline int thread() { return warp() * 32 + lane(); }
inline u32 earlier_lanes() { return (1u << lane()) - 1; }

// The ids head every chain of dependent loads. A prefetch is safe before the wait, since L2 sees every write.
inline void await_ids(const Problem& p) {
    if (32 * thread() < p.pairs()) prefetch(p.ids + 32 * thread());
    await_inputs();
}

// One step: 32 values of K, 8 a lane. Any order of K will do as long as weights and activations agree on it.
struct Operand {
    uint4 first, second;
};

inline Operand operand(uint4 upper, uint4 lower) { return {{upper.x, lower.x, upper.y, lower.y}, {upper.z, lower.z, upper.w, lower.w}}; }

inline void multiply_step(float4& sum, Operand weights, uint4 x) {
    mma_16x8x16(sum, weights.first, x.x, x.y);
    mma_16x8x16(sum, weights.second, x.z, x.w);
}

inline void operator+=(float4& a, float4 b) { a = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

inline float4 by_columns(float4 sum, float2 factors) { return {sum.x * factors.x, sum.y * factors.y, sum.z * factors.x, sum.w * factors.y}; }

inline float swiglu(float up, float gate) { return up * gate / (1.0f + expf(-gate)); }
