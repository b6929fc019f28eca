// Only reads: the ceiling against which the benchmark holds every matmul.
#include <ptx.cuh>

constexpr int THREADS = WARP * SMALL_BLOCK_WARPS;

extern "C" __global__ void __launch_bounds__(THREADS) moetrace_read(const uint4* data, u64 chunks, u32* out) {
    await_inputs();
    const u64 first = u64(blockIdx.x) * READ_CHUNKS * THREADS + threadIdx.x;
    uint4 values[READ_CHUNKS] = {};
    for (int i = 0; i < READ_CHUNKS; ++i)
        if (first + THREADS * i < chunks) values[i] = load_streaming(data + first + THREADS * i);
    u32 mix = 0;
    for (const uint4& v : values) mix ^= v.x ^ v.y ^ v.z ^ v.w;
    if (mix == 0x9e3779b9) *out = mix;  // keeps the loads from being optimised away
}
