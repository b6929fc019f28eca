// MMVQ with blocks of its own for every token. Grid: (shares of the rows, slots, tokens).
#include "strip_stream.cuh"

extern "C" __global__ void __launch_bounds__(WARP* STREAM_WARPS, 1) KERNEL_NAME(const __grid_constant__ Problem p) {
    await_ids(p);
    const int pair = blockIdx.z * p.top_k() + blockIdx.y, expert = p.expert_of(pair);
    const GlobalColumn column(p, pair);
    const Share share(ROW_STRIPS);
    StripStream stream(p, 1, [&](int strip) { return Strip(expert, strip); });
    stream.take(share.first + team(), teams(), share.end);
    stream.start();
    while (stream.task < share.end) stream.multiply_into(column, pair, stream.task);
}
