// Stages of shared memory that some warps fill and others empty, in turn. Each thread keeps its own place in the ring.
#pragma once
#include "problem.cuh"

// A warp gives a stage back through its first lane, or through EVERY_LANE where both sides use ordinary accesses.
template <class Stage, int COUNT, bool EVERY_LANE> class Ring {
public:
    struct Barriers {
        u64 full[COUNT], empty[COUNT];

        void init(int filling_threads, int emptying_warps) {
            for (int i = 0; i < COUNT; ++i)
                init_barrier(full + i, filling_threads),
                    init_barrier(empty + i, emptying_warps * (EVERY_LANE ? WARP : 1));
        }
    };

    Ring(Stage (&stages)[COUNT], Barriers& barriers) : stages(stages), barriers(barriers) {}

    Stage& current() { return stages[at]; }
    Stage& await_empty() { return await_phase(barriers.empty + at, parity ^ 1), current(); }
    u64* filled() const { return barriers.full + at; }  // where those who fill a stage arrive
    Stage& await_full() { return await_phase(filled(), parity), current(); }

    void advance() {
        if (++at == COUNT) at = 0, parity ^= 1;
    }

    // The warp is done with the stage that it last advanced from.
    void release() const {
        __syncwarp();
        if (EVERY_LANE || lane() == 0) arrive(barriers.empty + (at ? at : COUNT) - 1);
    }

    void skip() { await_full(), advance(), release(); }

private:
    Stage (&stages)[COUNT];
    Barriers& barriers;
    int at = 0;
    u32 parity = 0;
};
