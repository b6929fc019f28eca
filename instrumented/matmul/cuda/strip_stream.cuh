// What the MMVQ kernels share: a team of warps that streams strips past a few columns of activations.
//
// A block is (32, TEAM, teams). The warps of a team take a strip's spans in turn. Each has its own ring of
// STAGES spans, filled by cp.async or bulk copies and running ahead across strips, so they meet only to add up their
// sums. Dynamic shared memory: the rings, the teams' sums, then what the kernel keeps.
#pragma once
#include "strip.cuh"

inline int team() { return threadIdx.z; }
inline int teams() { return blockDim.z; }
inline int team_rank() { return TEAM == 1 ? 0 : threadIdx.y; }

// This block's part of `count` tasks, when the grid's x shares them out.
struct Share {
    int first, end;
    explicit Share(u32 count) {
        const int each = count / gridDim.x, more = count - each * gridDim.x, block = blockIdx.x;
        first = each * block + min(block, more), end = first + each + (block < more);
    }
};

// Activations that quantize.cu has left in global memory, as the only column.
struct GlobalColumn {
    static constexpr bool DISTANT = true;  // worth loading before the wait for the weights
    const uint4* halves;
    float undo;
    GlobalColumn(const Problem& p, int pair)
        : halves(p.halves + u64(p.input_of(pair)) * PADDED_CHUNKS), undo(p.scales[p.input_of(pair)]) {}
    float2 scales(int) const { return {undo, undo}; }
};

// locate(task) gives the strip of a task.
template <class Locate> class StripStream {
    const Problem& p;
    const Locate locate;
    const int sum_lanes;
    u8* const ring;
    int stride, end, task_ahead, span_ahead = team_rank(), stage = 0, round = 0;
    u32 parity = 1;  // of the stage's next phase, once the ring has been filled
    Strip ahead;

    void fetch_next() {
        if (task_ahead < end) {
            if (span_ahead == team_rank()) ahead = locate(task_ahead);
            if constexpr (BULK)
                fetch_in_bulk(ring + stage * STRIP_BYTES);
            else
                ahead.fetch(p, span_ahead, ring + stage * STRIP_BYTES);
            span_ahead += TEAM;
            if (span_ahead >= SPANS) span_ahead = team_rank(), task_ahead += stride;
        }
        if (HOLDS_NEXT && task_ahead >= end) let_next_start();  // earlier, its prefetches would delay our loads
        if constexpr (!BULK) commit_copies();
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }

    static u64* landed(int stage) {
        __shared__ u64 barriers[STREAM_WARPS][STAGES];
        return &barriers[warp()][stage];
    }

    void fetch_in_bulk(u8* lines) const {
        if (lane() > 0) return;
        arrive_and_expect(landed(stage), ahead.rows > 0 ? STRIP_BYTES : 0);
        if (ahead.rows <= 0) return;
        copy_box(lines, p.weights_map, first_word(span_ahead), ahead.first_row, landed(stage));
        if (FUSED)
            copy_box(lines + STRIP_BYTES / 2, p.gate_map, first_word(span_ahead), ahead.first_row, landed(stage));
    }

    void await_span() const {
        if constexpr (BULK)
            await_phase(landed(stage), parity);
        else
            await_copies<STAGES - 1>(), __syncwarp();
    }

    float4* sums() const { return (float4*)(dynamic_shared() + warps() * STAGES * STRIP_BYTES); }

    static void meet_team() { named_barrier(1 + team(), 32 * TEAM); }

    // Rounds alternate between two buffers, so one barrier a round is enough.
    void add_team(float4& sum) {
        if (TEAM == 1) return;
        const int slot = 8 * part() + quad();
        float4* of_team = sums() + (2 * team() + (round ^= 1)) * TEAM * sum_lanes + slot;
        if (slot < sum_lanes) of_team[team_rank() * sum_lanes] = sum;
        meet_team();
        if (team_rank() == 0 && slot < sum_lanes)
            for (int other = 1; other < TEAM; ++other) sum += of_team[other * sum_lanes];
    }

public:
    int task;

    StripStream(const Problem& p, int columns, Locate locate)
        : p(p),
          locate(locate),
          sum_lanes(8 * ceil_div(columns, 2)),
          ring(dynamic_shared() + warp() * STAGES * STRIP_BYTES) {
        if constexpr (BULK) {
            if (lane() < STAGES) init_barrier(landed(lane()), 1);
            if (thread() == 0) prefetch_map(p.weights_map);
            if (FUSED && thread() == 0) prefetch_map(p.gate_map);
            fence_async(), __syncwarp();
        }
    }

    u8* free_memory() const { return (u8*)(sums() + 2 * warps() * sum_lanes); }

    // The team's tasks are first, first + step, ... below limit.
    void take(int first, int step, int limit) { task = task_ahead = first, stride = step, end = limit; }

    // Asks L2 for the start of the team's tasks, up to PREFETCH_BYTES a block. That is safe before the wait.
    void prefetch_tasks() const {
        if constexpr (PREFETCH_BYTES > 0) {
            int left = team_rank() + lane() == 0 ? PREFETCH_BYTES / (1 + FUSED) / teams() : 0;
#pragma unroll 1
            for (int next = task; next < end && left > 0; next += stride, left -= STRIP_ROWS * ROW_BYTES)
                locate(next).prefetch(p, min(left, STRIP_ROWS * ROW_BYTES));
        }
    }

    void start() {
#pragma unroll 1
        for (int i = 0; i < STAGES; ++i) fetch_next();
    }

    // Does the current task and moves on. The sums are whole in the team's first warp.
    template <class Columns> float4 multiply(const Columns& columns) {
        const Strip strip = locate(task);
        float4 sum = {};
#pragma unroll 1
        for (int span = team_rank(); span < SPANS; span += TEAM) {
#pragma unroll
            for (int within = 0; within < SPAN; ++within) {
                const int slice = SPAN * span + within;
                uint4 x[Format::STEPS];
                const auto load_x = [&] {
                    for (int step = 0; step < Format::STEPS; ++step)
                        x[step] = columns.halves[32 * slice + position(part(), step)];
                };
                if constexpr (Columns::DISTANT) load_x();
                const float2 scale = columns.scales(slice);
                if (within == 0) await_span();
                if constexpr (!Columns::DISTANT) load_x();
                Format upper, lower;
                strip.open(span, within, ring + stage * STRIP_BYTES, upper, lower);
                float4 chains[2] = {};
#pragma unroll
                for (int step = 0; step < Format::STEPS; ++step)
                    multiply_step(chains[step % 2], operand(upper.decode(step), lower.decode(step)), x[step]);
                if (within == SPAN - 1) __syncwarp(), fetch_next();
                chains[0] += chains[1];
                sum += by_columns(chains[0], scale);
            }
        }
        add_team(sum);
        task += stride;
        return sum;
    }

    // The same for a single column, which is stored.
    template <class Column> void multiply_into(const Column& column, int pair, int strip) {
        const bool exists = locate(task).rows > 0;
        const float4 sum = multiply(column);
        if (exists && team_rank() == 0 && part() == 0) store_column(p, pair, strip, sum.x, sum.z);
    }

    // For a team with one task less than others. It guards no data, but racecheck reports false hazards across a
    // __syncthreads unless all teams have passed equally many barriers.
    void sit_out() const {
        if (TEAM > 1) meet_team();
    }
};
