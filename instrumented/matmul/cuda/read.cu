// Only reads: the ceiling against which the benchmark holds every matmul.
#include <ptx.cuh>

extern "C" __global__ void __launch_bounds__(256) moetrace_read(const uint4* data, u64 chunks, u32* out) {
    constexpr int AHEAD = 2;
    await_inputs();
    const u64 first = u64(blockIdx.x) * AHEAD * 256 + threadIdx.x;
    uint4 values[AHEAD] = {};
    for (int i = 0; i < AHEAD; ++i)
        if (first + 256 * i < chunks) values[i] = load_streaming(data + first + 256 * i);
    u32 mix = 0;
    for (const uint4& v : values) mix ^= v.x ^ v.y ^ v.z ^ v.w;
    if (mix == 0x9e3779b9) *out = mix;  // keeps the loads from being optimised away
}
