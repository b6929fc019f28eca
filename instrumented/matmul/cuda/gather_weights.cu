// sync_fallback: one expert as f16 for cuBLAS, with K in the order of the gathered activations.
// A block is one warp. Grid: (strips, slices).
#include "strip.cuh"

extern "C" __global__ void __launch_bounds__(32)
    KERNEL_NAME(const __grid_constant__ Problem p, int expert, uint4* halves) {
    __shared__ uint4 lines[STRIP_BYTES / 16];
    const int slice = blockIdx.y;
    const Strip strip(expert, blockIdx.x);
    strip.fetch(p, slice, (u8*)lines);
    commit_copies();
    await_copies<0>();
    __syncwarp();
    Format rows[2];
    strip.open(slice, 0, (u8*)lines, rows[0], rows[1]);
#pragma unroll
    for (int i = 0; i < 2 * Format::STEPS; ++i) {
        const int line = i / Format::STEPS, step = i % Format::STEPS, row = 16 * blockIdx.x + 8 * line + quad();
        if (row < ROWS)
            halves[u64(row) * PADDED_CHUNKS + 32 * slice + position(part(), step)] = rows[line].decode(step);
    }
}
