// Activations that a block converts for itself, which saves the quantizer's launch. Each slice has its own scale.
#pragma once
#include "activations.cuh"

struct SharedColumns {
    static constexpr bool DISTANT = false;
    float* const undo;  // [slice][8]
    uint4* const lines;
    const uint4* halves;  // this lane's column

    SharedColumns(const Problem& p, u8* memory) : undo((float*)memory), lines((uint4*)(undo + 8 * slices(p))) {}

    float2 scales(int slice) const { return ((const float2*)undo)[4 * slice + part()]; }

    // By the whole block, a warp to a slice. meanwhile() runs once, while the first loads are under way.
    template <class PairOf, class Meanwhile> void fill(const Problem& p, int count, PairOf pair_of, Meanwhile meanwhile) {
        constexpr int BATCH = 2;
        const u32 n_slices = slices(p), pitch = 32 * n_slices + 1, units = count * n_slices;
        for (u32 first = 0; first < units; first += BATCH * warps()) {
            Eight values[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const u32 unit = first + i * warps() + warp();
                if (unit >= units) break;
                const float* row = p.x + u64(p.input_of(pair_of(unit / n_slices))) * p.k;
                values[i] = Eight(row, unit % n_slices * SLICE + source_of(lane()), p.k);
            }
            if (first == 0) meanwhile();
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const u32 unit = first + i * warps() + warp(), column = unit / n_slices, slice = unit % n_slices;
                if (unit >= units) break;
                const Scale scale(largest_of_warp(values[i].largest()));
                lines[column * pitch + 32 * slice + lane()] = values[i].halves(scale.apply);
                if (lane() == 0) undo[8 * slice + column] = scale.undo;
            }
        }
        halves = lines + min(quad(), count - 1) * pitch;
        __syncthreads();
    }
};
