// Stages of shared memory that some warps fill and others empty, in turn. Each thread keeps its own place in the ring.
#pragma once
#include "problem.cuh"

// A warp gives a stage back through its first lane, or through EVERY_LANE where both sides use ordinary accesses.
// Several READERS take the stages in turn. One that missed a barrier's phase could not tell the next from the one
// before, so the barriers form a ring of their own, in which each belongs to one reader.
template <class Stage, int COUNT, bool EVERY_LANE, int READERS = 1> class Ring {
    static constexpr int BARRIERS = ceil_div(COUNT, READERS) * READERS;
    static_assert(READERS <= COUNT);

public:
    struct Barriers {
        u64 full[BARRIERS], empty[BARRIERS];

        void init(int filling_threads, int emptying_warps) {
            for (int i = 0; i < BARRIERS; ++i)
                init_barrier(full + i, filling_threads),
                    init_barrier(empty + i, emptying_warps * (EVERY_LANE ? WARP : 1));
        }
    };

    Ring(Stage (&stages)[COUNT], Barriers& barriers, int reader = 0)
        : stages(stages), barriers(barriers), stage(reader), barrier(reader) {}

    Stage& current() { return stages[BARRIERS == COUNT ? barrier : stage]; }
    u64* filled() const { return barriers.full + barrier; }  // where those who fill a stage arrive
    Stage& await_full() { return await_phase(filled(), parity), current(); }

    // The stage was last used COUNT barriers back.
    Stage& await_empty() {
        const bool wraps = BARRIERS == COUNT || barrier < COUNT;
        await_phase(barriers.empty + barrier - COUNT + wraps * BARRIERS, parity ^ wraps);
        return current();
    }

    void advance(int count = 1) {
        left = barrier;
        if ((stage += count) >= COUNT) stage -= COUNT;
        if ((barrier += count) >= BARRIERS) barrier -= BARRIERS, parity ^= 1;
    }

    // The warp is done with the stage that it last advanced from.
    void release() const {
        __syncwarp();
        if (EVERY_LANE || lane() == 0) arrive(barriers.empty + left);
    }

    void finish() { advance(READERS), release(); }
    void skip() { await_full(), finish(); }

private:
    Stage (&stages)[COUNT];
    Barriers& barriers;
    int stage, barrier, left = 0;
    u32 parity = 0;
};
