// MMVQ for one token, in one launch. Grid: (shares of the rows, slots).
#include "shared_columns.cuh"
#include "strip_stream.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) KERNEL_NAME(const __grid_constant__ Problem p) {
    const int pair = blockIdx.y;
    if (blockIdx.x == 0 && thread() < p.k / 32) prefetch(p.x + u64(p.input_of(pair)) * p.k + 32 * thread());
    await_ids(p);
    const int expert = p.expert_of(pair);
    const int first = strips(p) * blockIdx.x / gridDim.x, end = strips(p) * (blockIdx.x + 1) / gridDim.x;
    StripStream stream(p, first + team(), teams(), end, 1, [&](int strip) { return Strip(p, expert, strip); });
    SharedColumns column(p, stream.free_memory());
    column.fill(p, 1, [=](int) { return pair; }, [&] { stream.start(); });
    while (stream.task < end) stream.multiply_into(column, pair, stream.task);
}
