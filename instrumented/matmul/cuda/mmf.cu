// Float experts on tensor cores, in one launch and with no tiles: operands go from global memory to registers.
// A block takes STRIPS strips of one expert through all its tokens, COLUMNS at a time; its warps share K.
// Grid: (groups of strips, experts), or pairs in place of experts where those are fewer.
#include "activations.cuh"
#include "slots.cuh"
#include "strip.cuh"

constexpr int EIGHTS = COLUMNS / 8;
using Sums = float4[STRIPS][EIGHTS];

// UNROLL steps of loads are in flight before the first is used.
inline void multiply(const Problem& p, int expert, const float* const (&x)[EIGHTS], int count, Sums& sums) {
    const u8* lines[2 * STRIPS];
    for (int i = 0; i < 2 * STRIPS; ++i) {
        const int row = min(int(blockIdx.x) * 16 * STRIPS + 8 * i + quad(), ROWS - 1);
        lines[i] = p.weights + (u64(expert) * ROWS + row) * ROW_BYTES;
    }
#pragma unroll 1
    for (int first = warp() * SLICE; first < K; first += warps() * SLICE) {
        const auto at = [=](int step) { return first + 32 * step + 8 * part(); };
        uint4 halves[UNROLL][2 * STRIPS] = {};
#pragma unroll
        for (int i = 0; i < 2 * STRIPS; ++i)
            for (int step = 0; step < UNROLL; ++step)
                if (K % SLICE == 0 || at(step) < K) halves[step][i] = load_streaming(lines[i] + 2 * at(step));
#pragma unroll
        for (int n = 0; n < EIGHTS; ++n) {
            if (n > 0 && 8 * n >= count) break;
            Eight values[UNROLL];
            for (int step = 0; step < UNROLL; ++step) values[step] = Eight(x[n], at(step), x[n] ? K : 0);
            float largest = 0;
            for (const Eight& eight : values) largest = fmaxf(largest, eight.largest());
            const Scale scale(largest_of_quad(largest));
            const float2 undo = {__shfl_sync(ALL_LANES, scale.undo, 8 * part()),
                                 __shfl_sync(ALL_LANES, scale.undo, 8 * part() + 4)};
#pragma unroll
            for (int s = 0; s < STRIPS; ++s) {
                float4 sum = {};
                for (int step = 0; step < UNROLL; ++step)
                    multiply_step(sum, operand(halves[step][2 * s], halves[step][2 * s + 1]),
                                  values[step].halves(scale.apply));
                sums[s][n] += by_columns(sum, undo);
            }
        }
    }
}

inline void add_warps_and_store(const Problem& p, const Sums& sums, const int* pairs, int count) {
    float4* of_warps = (float4*)dynamic_shared() + lane();
    for (int i = 0; i < STRIPS * EIGHTS; ++i) of_warps[(i * warps() + warp()) * 32] = sums[i / EIGHTS][i % EIGHTS];
    __syncthreads();
    for (int i = warp(); i < STRIPS * EIGHTS; i += warps()) {
        float4 sum = {};
        for (int other = 0; other < warps(); ++other) sum += of_warps[(i * warps() + other) * 32];
        const int strip = blockIdx.x * STRIPS + i / EIGHTS, column = i % EIGHTS * 8 + 2 * part();
        if (column < count) store_column(p, pairs[column], strip, sum.x, sum.z);
        if (column + 1 < count) store_column(p, pairs[column + 1], strip, sum.y, sum.w);
    }
}

extern "C" __global__ void __launch_bounds__(WARP* SMALL_BLOCK_WARPS) KERNEL_NAME(const __grid_constant__ Problem p) {
    __shared__ int pairs[COLUMNS];
    await_ids(p);
    flag_bad_ids(p);
    const bool by_pair = p.pairs() < p.n_experts;
    const int expert = by_pair ? p.expert_of(blockIdx.y) : blockIdx.y;
    if (expert < 0) return;
    const Slots slots(p, expert);

    for (int first = 0; first < slots.count; first += COLUMNS) {
        if (first > 0) __syncthreads();
        slots.for_each([&](int rank, int pair) {
            if (u32(rank - first) < COLUMNS) pairs[rank - first] = pair;
        });
        __syncthreads();
        if (by_pair && first == 0 && pairs[0] != blockIdx.y) return;  // the expert's first pair does them all

        const int count = min(COLUMNS, slots.count - first);
        const float* x[EIGHTS];
        for (int n = 0; n < EIGHTS; ++n)
            x[n] = 8 * n + quad() < count ? p.x + u64(p.input_of(pairs[8 * n + quad()])) * K : nullptr;
        Sums sums = {};
        multiply(p, expert, x, count, sums);
        add_warps_and_store(p, sums, pairs, count);
    }
}
