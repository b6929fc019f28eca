// What every kernel is told, and how a warp's lanes map onto a tensor-core product.
// A model's sizes are macros: ROWS, K, ROW_BYTES, SHARED_INPUT (a token's slots have one input) and, unless 0, TOP_K.
// So are the numbers in contract.py, and the sizes that layout.py derives.
#pragma once

#include <hopper.cuh>

constexpr u32 ALL_LANES = 0xffffffff;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

static_assert(WARP == 32 && CHUNK == sizeof(uint4) && STEP == 32 && STRIP_LINES == 16 && PRODUCT_COLUMNS == 8,
              "the shape of a warp's tensor-core product");
static_assert(PADDED_CHUNKS == 32 * ceil_div(K, 256), "a row of activations as halves is whole slices");

// Mirrors Problem in launches.py. A pair is token * top_k + slot: the index into ids, and the row of out.
struct Problem {
    TensorMap weights_map, gate_map;  // for kernels with bulk copies
    const u8* weights;
    const u8* gate;
    const float* x;
    const int* ids;
    float* out;
    int* bad_id;
    uint4* halves;  // x as quantize.cu leaves it: [input][PADDED_CHUNKS]
    float* scales;  // [input]
    int n_experts, width, slots;

    int top_k() const { return TOP_K ? TOP_K : slots; }
    int pairs() const { return width * top_k(); }
    int inputs() const { return SHARED_INPUT ? width : pairs(); }
    int input_of(u32 pair) const { return SHARED_INPUT ? pair / top_k() : pair; }

    // -1, and the flag raised, for an id that names no expert.
    int checked(int id) const {
        if (u32(id) < u32(n_experts)) return id;
        *bad_id = 1;
        return -1;
    }

    int expert_of(int pair) const { return checked(ids[pair]); }

    // Before the wait. It is right unless the kernel before this one writes the ids, so it may only guide a prefetch.
    int guess_expert(int pair) const {
        const int id = load_early(ids + pair);
        return u32(id) < u32(n_experts) ? id : -1;
    }
};
static_assert(sizeof(Problem) == PROBLEM_BYTES, "Problem in launches.py");

// Blocks are (32, y, z). In a product of 16 weight rows with 8 token columns, the four lanes of quad q hold rows q and
// q + 8 and column q, a quarter of K each. Lane `part` of the quad gets the sums of columns 2 * part and the next.
inline int lane() { return threadIdx.x % 32; }
inline int quad() { return lane() / 4; }
inline int part() { return lane() % 4; }
inline int warp() { return threadIdx.z * blockDim.y + threadIdx.y; }
inline int warps() { return blockDim.z * blockDim.y; }
inline int thread() { return warp() * 32 + lane(); }
// Of a count that all lanes share. With it in a uniform register, the compiler knows that the warp stays together.
inline int uniform(u32 count) { return __reduce_max_sync(ALL_LANES, count); }
inline u32 earlier_lanes() { return (1u << lane()) - 1; }

// The ids head every chain of dependent loads. A prefetch is safe before the wait, since L2 sees every write.
inline void await_ids(const Problem& p, bool holds_next = false) {
    if (32 * thread() < p.pairs()) prefetch(p.ids + 32 * thread());
    await_inputs(holds_next);
}

// The whole chunks of a run of weights. Each call takes the copy engine some 50 ns, so runs should be long.
inline void prefetch_run(const u8* weights, u64 start, int bytes) {
    if (bytes >= CHUNK) prefetch_bytes(weights + start / CHUNK * CHUNK, bytes / CHUNK * CHUNK);
}

// One step: 32 values of K, 8 a lane. Any order of K will do as long as weights and activations agree on it.
struct Operand {
    uint4 first, second;
};

inline Operand operand(uint4 upper, uint4 lower) {
    return {{upper.x, lower.x, upper.y, lower.y}, {upper.z, lower.z, upper.w, lower.w}};
}

inline void multiply_step(float4& sum, Operand weights, uint4 x) {
    mma_16x8x16(sum, weights.first, x.x, x.y);
    mma_16x8x16(sum, weights.second, x.z, x.w);
}

inline void operator+=(float4& a, float4 b) { a = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

inline float4 by_columns(float4 sum, float2 factors) {
    return {sum.x * factors.x, sum.y * factors.y, sum.z * factors.x, sum.w * factors.y};
}

inline float swiglu(float up, float gate) { return up * gate / (1.0f + expf(-gate)); }
