// MMVQ with a loop over the tokens: a team takes one strip through the experts of all of them.
// Grid: (groups of strips, slots).
#include "strip_stream.cuh"

extern "C" __global__ void __launch_bounds__(WARP* STREAM_WARPS, 1) KERNEL_NAME(const __grid_constant__ Problem p) {
    __shared__ int experts[GENERIC_WIDTH];
    await_ids(p);
    const auto pair_of = [&](int token) { return token * p.top_k() + int(blockIdx.y); };
    if (thread() < p.width) experts[thread()] = p.expert_of(pair_of(thread()));
    __syncthreads();
    const int strip = blockIdx.x * teams() + team();
    if (strip >= ROW_STRIPS) return;
    StripStream stream(p, 1, [&](int token) { return Strip(experts[token], strip); });
    stream.take(0, 1, p.width);
    stream.start();
    for (int token = 0; token < p.width; ++token)
        stream.multiply_into(GlobalColumn(p, pair_of(token)), pair_of(token), strip);
}
