// MMVQ for one token, in one launch. Grid: (shares of the rows, slots).
#include "shared_columns.cuh"
#include "strip_stream.cuh"

extern "C" __global__ void __launch_bounds__(WARP* STREAM_WARPS, 1) KERNEL_NAME(const __grid_constant__ Problem p) {
    const int pair = blockIdx.y;
    if (blockIdx.x == 0 && thread() < K / 32) prefetch(p.x + u64(p.input_of(pair)) * K + 32 * thread());
    const Share share(ROW_STRIPS);
    int expert;
    StripStream stream(p, 1, [&](int strip) { return Strip(expert, strip); });
    stream.take(share.first + team(), teams(), share.end);
    SharedColumns column(stream.free_memory());
    if constexpr (PREFETCH_BYTES > 0) expert = p.guess_expert(pair), stream.prefetch_tasks();
    await_ids(p, HOLDS_NEXT);
    const int id = p.ids[pair];  // under way together with the activations
    column.fill<2>(p, 1, [=](int) { return pair; }, [&] { expert = p.checked(id), stream.start(); });
    while (stream.task < share.end) stream.multiply_into(column, pair, stream.task);
}
