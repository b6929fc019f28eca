// MMVQ with a team for each token in every block. An expert is read once for each token that chose it.
// Grid: (shares of the rows, slots).
#include "strip_stream.cuh"

extern "C" __global__ void __launch_bounds__(WARP* STREAM_WARPS, 1) KERNEL_NAME(const __grid_constant__ Problem p) {
    await_ids(p);
    const int pair = team() * p.top_k() + blockIdx.y, expert = p.expert_of(pair);
    const GlobalColumn column(p, pair);
    StripStream stream(p, 1, [&](int strip) { return Strip(expert, strip); });
    stream.take(blockIdx.x, gridDim.x, ROW_STRIPS);
    stream.start();
    while (stream.task < ROW_STRIPS) stream.multiply_into(column, pair, stream.task);
}
