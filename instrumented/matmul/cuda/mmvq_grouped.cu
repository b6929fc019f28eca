// MMVQ that reads each distinct expert once, in one launch: a group's tokens are the columns of one product.
// A group is up to `columns` pairs with one expert. Every block works out all groups, then takes an equal share of
// their strips. The grid fills the GPU once, and a block has a thread for each pair.
#include "shared_columns.cuh"
#include "strip_stream.cuh"

constexpr int MAX_PAIRS = 256;

struct Group {
    int expert, lap;  // an expert with more pairs than columns takes several laps
};

struct Grouping {
    Group own;  // of this thread's pair
    int column, count;
};

inline Grouping find_groups(const Problem& p, int columns, Group* groups) {
    __shared__ int4 experts[MAX_PAIRS / 4];
    __shared__ int leaders[MAX_PAIRS / 32];
    const bool has_pair = thread() < p.pairs();
    const int expert = has_pair ? p.expert_of(thread()) : -1, pair_warps = ceil_div(p.pairs(), 32);
    if (has_pair) ((int*)experts)[thread()] = expert;
    __syncthreads();

    int rank = 0;  // among the pairs with this expert
    u32 leading = 0;
    if (warp() < pair_warps) {
        rank = __popc(__match_any_sync(ALL_LANES, expert) & earlier_lanes());
#pragma unroll 8
        for (int i = 0; i < 8 * warp(); ++i) {
            const int4 e = experts[i];
            rank += (e.x == expert) + (e.y == expert) + (e.z == expert) + (e.w == expert);
        }
        leading = __ballot_sync(ALL_LANES, expert >= 0 && rank % columns == 0);
        if (lane() == 0) leaders[warp()] = __popc(leading);
    }
    __syncthreads();

    const int of_warp = lane() < pair_warps ? leaders[lane()] : 0;
    const int before = __reduce_add_sync(ALL_LANES, lane() < warp() ? of_warp : 0);
    const Group own = {expert, rank / columns};
    if (leading >> lane() & 1) groups[before + __popc(leading & earlier_lanes())] = own;
    return {own, rank % columns, __reduce_add_sync(ALL_LANES, of_warp)};
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) KERNEL_NAME(const __grid_constant__ Problem p, int columns, int whole) {
    __shared__ Group groups[MAX_PAIRS];
    __shared__ int members[8];
    const int line = thread() * gridDim.x + blockIdx.x;
    if (line < p.width * p.ne11 * (p.k / 32)) prefetch(p.x + 32 * line);
    await_ids(p);
    const Grouping grouping = find_groups(p, columns, groups);

    const u32 n_strips = strips(p), tasks = grouping.count * n_strips;
    int first = u64(tasks) * blockIdx.x / gridDim.x, end = u64(tasks) * (blockIdx.x + 1) / gridDim.x;
    if (tasks > 0 && grouping.count * whole <= gridDim.x) {
        // With several blocks to a group, none is given two: a change of group stalls it.
        const u32 group = blockIdx.x * grouping.count / gridDim.x;
        const u32 from = ceil_div(group * gridDim.x, grouping.count), to = ceil_div((group + 1) * gridDim.x, grouping.count);
        first = group * n_strips + n_strips * (blockIdx.x - from) / (to - from);
        end = group * n_strips + n_strips * (blockIdx.x - from + 1) / (to - from);
    }
    if (first == end) return;
    StripStream stream(p, first + team(), teams(), end, columns,
                       [&](u32 task) { return Strip(p, groups[task / n_strips].expert, task % n_strips); });
    SharedColumns inputs(p, stream.free_memory());

    for (int start = first, group = first / n_strips; start < end; start = ++group * n_strips) {
        __syncthreads();
        const bool member = grouping.own.expert == groups[group].expert && grouping.own.lap == groups[group].lap;
        if (member) members[grouping.column] = thread();
        const int count = __syncthreads_count(member);
        inputs.fill(p, count, [&](int column) { return members[column]; }, [&] { if (start == first) stream.start(); });

        while (stream.task < min(end, int((group + 1) * n_strips))) {
            const int strip = stream.task - group * n_strips, column = 2 * part();
            const float4 sum = stream.multiply(inputs);
            if (team_rank() == 0 && column < count) store_column(p, members[column], strip, sum.x, sum.z);
            if (team_rank() == 0 && column + 1 < count) store_column(p, members[column + 1], strip, sum.y, sum.w);
        }
    }
}
