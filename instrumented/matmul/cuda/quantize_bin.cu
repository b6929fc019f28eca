// quantize_sort.cu's two jobs for the wgmma kernel, made for many pairs. The first `listers` blocks each put a run of
// the pairs into their tiles. The rest convert a row for each z.
#include "activations.cuh"
#include "bins.cuh"

inline uint4 of_lane(uint4 v, int from) {
    const auto word = [=](u32 own) { return __shfl_sync(ALL_LANES, own, from); };
    return {word(v.x), word(v.y), word(v.z), word(v.w)};
}

// Lane `part` of a quad gets word `part` of each of its lanes.
inline uint4 transposed_in_quad(uint4 v) {
    const auto trade = [](u32& first, u32& second, int distance) {
        const bool upper = lane() & distance;
        const u32 other = __shfl_xor_sync(ALL_LANES, upper ? first : second, distance);
        first = upper ? other : first, second = upper ? second : other;
    };
    trade(v.x, v.y, 1), trade(v.z, v.w, 1), trade(v.x, v.z, 2), trade(v.y, v.w, 2);
    return v;
}

// ROW_WARPS warps take a row's slices in turn, and hold the first few in registers while they agree on its scale.
// wgmma reads columns in the tensor cores' own order of K, in which a chunk has a word of each lane of a quad.
inline void convert(const Problem& p, int input) {
    constexpr int ROW_SLICES = PADDED_CHUNKS / WARP, TURNS = ceil_div(ROW_SLICES, ROW_WARPS),
                  HELD = TURNS < HELD_SLICES ? TURNS : HELD_SLICES;
    __shared__ float of_warps[SMALL_BLOCK_WARPS];
    const bool exists = input < p.inputs();
    const auto slice = [](int turn) { return turn * ROW_WARPS + int(threadIdx.y); };
    const auto values = [&](int turn) {
        return Eight(p.x + u64(input) * K, 256 * slice(turn) + 8 * lane(), exists ? K : 0);
    };
    if (exists)
        for (int at = 32 * (WARP * threadIdx.y + lane()); at < K; at += 32 * WARP * ROW_WARPS)
            prefetch(p.x + u64(input) * K + at);
    await_inputs();
    Eight held[HELD];
    for (int turn = 0; turn < HELD; ++turn) held[turn] = values(turn);
    float largest = 0;
#pragma unroll 4
    for (int turn = HELD; turn < TURNS; ++turn) largest = fmaxf(largest, values(turn).largest());
    for (const Eight& eight : held) largest = fmaxf(largest, eight.largest());
    largest = largest_of_warp(largest);
    if (lane() == 0) of_warps[warp()] = largest;
    __syncthreads();
    if (!exists) return;
    const Scale scale(largest_of_warp(of_warps[threadIdx.z * ROW_WARPS + lane() % ROW_WARPS]));
    const auto store = [&](int turn, const Eight& eight) {
        const bool halved = HALF_TAIL && slice(turn) == ROW_SLICES - 1;  // its last four steps are never read
        const int first = Format::offset(part(), quad()) - (halved ? 32 * part() : 0);
        uint4 chunk = eight.halves(scale.apply);
        if constexpr (Format::QUANTIZED) chunk = transposed_in_quad(of_lane(chunk, first / 8));
        if (slice(turn) < ROW_SLICES) p.halves[u64(input) * PADDED_CHUNKS + WARP * slice(turn) + lane()] = chunk;
    };
    for (int turn = 0; turn < HELD; ++turn) store(turn, held[turn]);
#pragma unroll 4
    for (int turn = HELD; turn < TURNS; ++turn) store(turn, values(turn));
    if (threadIdx.y + lane() == 0) p.scales[input] = scale.undo;
}

extern "C" __global__ void __launch_bounds__(WARP* SMALL_BLOCK_WARPS)
    KERNEL_NAME(const __grid_constant__ Problem p, const __grid_constant__ TileList list, int listers, int min_tiles) {
    let_next_start();  // so that it prefetches weights as soon as a multiprocessor is free
    if (blockIdx.x < listers)
        Bins(p, list, ceil_div(p.pairs(), listers)).list_tiles(min_tiles);
    else
        convert(p, (blockIdx.x - listers) * blockDim.z + threadIdx.z);
}
