// Activations that a block converts for itself, which saves the quantizer's launch. Each slice has its own scale.
#pragma once
#include "activations.cuh"

struct SharedColumns {
    static constexpr bool DISTANT = false;
    float* const undo;  // [slice][8]
    uint4* const lines;
    const uint4* halves;  // this lane's column

    explicit SharedColumns(u8* memory) : undo((float*)memory), lines((uint4*)(undo + 8 * SLICES)) {}

    float2 scales(int slice) const { return ((const float2*)undo)[4 * slice + part()]; }

    // By the whole block, a warp to BATCH slices at a time. meanwhile() runs once, while the first loads are under way.
    // Lanes load neighbouring values and sort them afterwards, since L1 is slow to serve scattered loads.
    template <int BATCH, class PairOf, class Meanwhile>
    void fill(const Problem& p, int count, PairOf pair_of, Meanwhile meanwhile) {
        const u32 pitch = 32 * SLICES + 1, units = count * SLICES;
#pragma unroll 1
        for (u32 first = 0; first < units; first += BATCH * warps()) {
            Eight values[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const u32 unit = first + i * warps() + warp();
                if (unit >= units) break;
                const float* row = p.x + u64(p.input_of(pair_of(unit / SLICES))) * K;
                values[i] = Eight(row, unit % SLICES * SLICE + 8 * lane(), K);
            }
            if (first == 0) meanwhile();
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const u32 unit = first + i * warps() + warp(), column = unit / SLICES, slice = unit % SLICES;
                if (unit >= units) break;
                const Scale scale(largest_of_warp(values[i].largest()));
                lines[column * pitch + 32 * slice + chunk_of(8 * lane())] = values[i].halves(scale.apply);
                if (lane() == 0) undo[8 * slice + column] = scale.undo;
            }
        }
        halves = lines + min(quad(), count - 1) * pitch;
        __syncthreads();
    }
};
