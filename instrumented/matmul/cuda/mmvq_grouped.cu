// MMVQ that reads each distinct expert once, in one launch: a group's tokens are the columns of one product.
// A group is up to 2^group_bits pairs with one expert. Every block works out all groups, then takes an equal share of
// their strips. The grid fills the GPU once, and a block has a thread for each pair.
#include "shared_columns.cuh"
#include "strip_stream.cuh"

static_assert(MAX_PAIRS <= WARP * STREAM_WARPS && MAX_PAIRS % WARP == 0, "a thread for each pair");
static_assert(8 * MAX_PAIRS + 4 * MAX_PAIRS / WARP + 8 * PRODUCT_COLUMNS + 8 * STREAM_WARPS * STAGES + 128 <=
                  GROUPING_BYTES,
              "the tables and barriers in static shared memory");

// An expert with more pairs than a group holds takes several laps.
inline int group_key(int expert, int lap) { return expert * MAX_PAIRS + lap; }

struct Grouping {
    int key;  // of this thread's pair; negative without one
    int count;

    bool is_among(const int* first_key, const int* end) const {
        bool found = false;
#pragma unroll 1
        for (; first_key < end; ++first_key) found |= key == *first_key;
        return found;
    }
};

// Lists the keys of all groups. Holds barriers.
inline Grouping find_groups(const Problem& p, int expert, int group_bits, int* keys) {
    __shared__ int4 experts[MAX_PAIRS / 4];
    __shared__ int leaders[MAX_PAIRS / 32];
    const int pair_warps = ceil_div(p.pairs(), 32);
    if (pair_warps > 1) {
        if (thread() < p.pairs()) ((int*)experts)[thread()] = expert;
        __syncthreads();
    }

    int rank = 0;  // among the pairs with this expert
    u32 leading = 0;
    if (warp() < pair_warps) {
        rank = __popc(__match_any_sync(ALL_LANES, expert) & earlier_lanes());
#pragma unroll 8
        for (int i = 0; i < 8 * warp(); ++i) {
            const int4 e = experts[i];
            rank += (e.x == expert) + (e.y == expert) + (e.z == expert) + (e.w == expert);
        }
        leading = __ballot_sync(ALL_LANES, expert >= 0 && rank >> group_bits << group_bits == rank);
        if (lane() == 0) leaders[warp()] = __popc(leading);
    }
    int index = __popc(leading & earlier_lanes());
    if (pair_warps > 1) {
        __syncthreads();
        index += __reduce_add_sync(ALL_LANES, lane() < min(warp(), pair_warps) ? leaders[lane()] : 0);
    }
    const int key = group_key(expert, rank >> group_bits);
    if (leading >> lane() & 1) keys[index] = key;
    __syncthreads();
    return {key, pair_warps > 1 ? __reduce_add_sync(ALL_LANES, lane() < pair_warps ? leaders[lane()] : 0) : leaders[0]};
}

// Finding the groups takes over a microsecond, in which DRAM would be idle. So the last warp asks L2 for weights that
// some block will need: as if all experts were distinct, and a little way into the share, so as not to delay its start.
inline void prefetch_while_grouping(const Problem& p) {
    constexpr int BYTES = 32 * 1024 / (1 + FUSED), STRIPS_AHEAD = 64 * 1024 / (STRIP_LINES * ROW_BYTES);
    if (thread() != WARP * (warps() - 1)) return;
    const Share share(p.pairs() * ROW_STRIPS);
    if (share.first == share.end) return;
    const Strip strip(p.expert_of(u32(share.first) / ROW_STRIPS), u32(share.first + STRIPS_AHEAD) % ROW_STRIPS);
    strip.prefetch(p, BYTES);
}

// The activations of `columns` pairs fit in shared memory. Changing them stalls the block, so it takes those of all its
// groups at once if they fit, or else of as many as are sure to.
extern "C" __global__ void __launch_bounds__(WARP* STREAM_WARPS, 1)
    KERNEL_NAME(const __grid_constant__ Problem p, int columns, int group_bits) {
    __shared__ int keys[MAX_PAIRS], filled;
    __shared__ int2 members[PRODUCT_COLUMNS];  // pair and group
    const int line = thread() * gridDim.x + blockIdx.x;
    if (line < p.inputs() * (K / 32)) prefetch(p.x + 32 * line);
    if (thread() == 0) filled = 0;
    StripStream stream(p, columns,
                       [&](u32 task) { return Strip(keys[task / ROW_STRIPS] / MAX_PAIRS, task % ROW_STRIPS); });
    SharedColumns inputs(stream.free_memory());
    Grouping grouping;
    Share share(0);
    const auto divide = [&](int expert) {
        grouping = find_groups(p, expert, group_bits, keys);
        share = Share(grouping.count * ROW_STRIPS);
        stream.take(share.first + team(), teams(), share.end);
    };
    // Where the ids were final before the wait, the work is already divided when it ends.
    const bool has_pair = thread() < p.pairs();
    const int guess = PREFETCH_BYTES > 0 && has_pair ? p.guess_expert(thread()) : -1;
    if constexpr (PREFETCH_BYTES > 0) divide(guess), stream.prefetch_tasks();
    await_ids(p, HOLDS_NEXT);
    const int expert = has_pair ? p.expert_of(thread()) : -1;
    if (PREFETCH_BYTES == 0 || __syncthreads_count(expert != guess)) {
        if constexpr (BULK) prefetch_while_grouping(p);
        divide(expert);
    }
    if (share.first == share.end) return;

    const int first_group = u32(share.first) / ROW_STRIPS, end_group = u32(share.end - 1) / ROW_STRIPS + 1;
    for (int group = first_group, taken = 0; group < end_group;) {
        const bool is_first = group == first_group;
        const int first_task = max(share.first, group * ROW_STRIPS);
        if (!is_first) __syncthreads();
        int end = min(end_group, group + (columns >> group_bits));
        if (end < end_group && __syncthreads_count(grouping.is_among(keys + group, keys + end_group)) <= columns)
            end = end_group;
        bool member = false;
#pragma unroll 1
        for (; group < end; ++group)
            if (grouping.key == keys[group]) members[atomicAdd(&filled, 1) - taken] = {thread(), group}, member = true;
        const int count = __syncthreads_count(member);
        taken += count;
        inputs.fill<4>(
            p, count, [&](int column) { return members[column].x; },
            [&] {
                if (is_first) stream.start();
            });

        const auto member_at = [&](int column) {
            return column < count && team_rank() == 0 ? members[column] : int2{0, -1};
        };
        const int2 even = member_at(2 * part()), odd = member_at(2 * part() + 1);
        const int end_task = min(share.end, group * ROW_STRIPS);
#pragma unroll 1
        for (int turn = first_task; turn < end_task; turn += teams()) {
            if (stream.task >= end_task) {
                stream.sit_out();
                break;
            }
            const int own = u32(stream.task) / ROW_STRIPS, strip = u32(stream.task) % ROW_STRIPS;
            const float4 sum = stream.multiply(inputs);
            if (even.y == own) store_column(p, even.x, strip, sum.x, sum.z);
            if (odd.y == own) store_column(p, odd.x, strip, sum.y, sum.w);
        }
    }
}
