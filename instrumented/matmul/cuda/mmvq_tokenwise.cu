// MMVQ with blocks of its own for every token. Grid: (shares of the rows, slots, tokens).
#include "strip_stream.cuh"

extern "C" __global__ void __launch_bounds__(512) KERNEL_NAME(const __grid_constant__ Problem p) {
    await_ids(p);
    const int pair = blockIdx.z * p.top_k + blockIdx.y, expert = p.expert_of(pair);
    const GlobalColumn column(p, pair);
    const int first = strips(p) * blockIdx.x / gridDim.x, end = strips(p) * (blockIdx.x + 1) / gridDim.x;
    StripStream stream(p, first + team(), teams(), end, 1, [&](int strip) { return Strip(p, expert, strip); });
    stream.start();
    while (stream.task < end) stream.multiply_into(column, pair, stream.task);
}
