// A block finds the pairs that chose one expert, in an order that is the same in every block.
//
// ALL_WARPS: each warp reads its own run of the ids, 32 consecutive ones at a time.
// Otherwise the first warp alone takes a token a lane and steps through its slots.
#pragma once
#include "problem.cuh"

class Slots {
    const Problem& p;
    const int expert;
    int before = 0;  // matches in earlier warps

    // Calls visit(pair, id) in all lanes together; the id is -1 where a lane has no pair.
    template <class Visit> void scan(Visit visit) const {
        if constexpr (ALL_WARPS) {
            constexpr int BATCH = 4;
            const int pairs = p.pairs(), run = ceil_div(pairs, 32 * warps()) * 32, end = min(pairs, (warp() + 1) * run);
            for (int first = warp() * run; first < end; first += 32 * BATCH) {
                int ids[BATCH];
                for (int i = 0; i < BATCH; ++i)
                    ids[i] = first + 32 * i + lane() < end ? p.ids[first + 32 * i + lane()] : -1;
                for (int i = 0; i < BATCH; ++i) visit(first + 32 * i + lane(), ids[i]);
            }
        } else if (warp() == 0) {
            for (int token = lane(); token - lane() < p.width; token += 32)
                for (int slot = 0; slot < p.top_k(); ++slot)
                    visit(token * p.top_k() + slot, token < p.width ? p.ids[token * p.top_k() + slot] : -1);
        }
    }

public:
    int count;

    // Holds a barrier. Once a kernel.
    Slots(const Problem& p, int expert) : p(p), expert(expert) {
        __shared__ int of_warps[32];
        int found = 0;
        scan([&](int, int id) { found += id == expert; });
        found = __reduce_add_sync(ALL_LANES, found);
        if (lane() == 0) of_warps[warp()] = found;
        __syncthreads();
        const int of_warp = lane() < warps() ? of_warps[lane()] : 0;
        before = __reduce_add_sync(ALL_LANES, lane() < warp() ? of_warp : 0);
        count = __reduce_add_sync(ALL_LANES, of_warp);
    }

    // Calls emit(rank, pair) for each, in the thread that found it.
    template <class Emit> void for_each(Emit emit) const {
        int rank = before;
        scan([&](int pair, int id) {
            const u32 matches = __ballot_sync(ALL_LANES, id == expert);
            if (id == expert) emit(rank + __popc(matches & earlier_lanes()), pair);
            rank += __popc(matches);
        });
    }
};

// For kernels that look only for their own expert's id: one block looks at them all.
inline void flag_bad_ids(const Problem& p) {
    if (blockIdx.x + blockIdx.y + blockIdx.z == 0)
        for (int pair = thread(); pair < p.pairs(); pair += 32 * warps()) p.expert_of(pair);
}
