// MMQ and tiled MMF on Hopper, over the tiles that quantize_bin.cu has listed. The grid fills the GPU once.
// A block is (32, 4, GROUPS + 1): GROUPS warpgroups multiply, and the last one only loads.
#include "pipeline_loaders.cuh"
#include "pipeline_products.cuh"

// A block starts with equal shares of the registers. Wide tiles need most of the loaders' for their sums.
constexpr int BLOCK_THREADS = (GROUPS + 1) * GROUP_WARPS * WARP, EQUAL_REGISTERS = 65536 / BLOCK_THREADS / 8 * 8;
constexpr int LOADER_REGISTERS = 32;
constexpr int PRODUCT_REGISTERS = (EQUAL_REGISTERS + (EQUAL_REGISTERS - LOADER_REGISTERS) / GROUPS) / 8 * 8;
constexpr bool TRADES_REGISTERS = COLUMNS / 2 + (Format::QUANTIZED ? 64 : 26) > EQUAL_REGISTERS;
static_assert(GROUPS >= 2 && COLUMNS / 2 + 26 <= EQUAL_REGISTERS, "ptxas holds each wgmma against the equal share");

inline void load(const Problem& p, const TileList& list, Pipeline& pipeline, int first_expert, int end_expert,
                 bool skip_if_empty) {
    const int rank = uniform(threadIdx.y) - 1;
    if (BULK && rank == 0 && lane() == 0) prefetch_map(p.weights_map);
    await_inputs(true);
    if (rank < 0) {
        list_items(p, list, {list, first_expert, end_expert, skip_if_empty}, list.claims + first_expert,
                   pipeline.items());
    } else if (rank < WEIGHT_WARPS) {
        Pipeline::Spans ring = pipeline.spans();
        pipeline.for_each_item([&](const Item& item) { copy_weights(p, item, rank, ring); });
        let_next_start();  // earlier, our weights would push what it prefetches out of L2
    } else {
        Pipeline::Pieces ring = pipeline.pieces();
        pipeline.for_each_item([&](const Item& item) { gather_columns(p, item, rank - WEIGHT_WARPS, ring); });
    }
    commit_copies(), await_copies<0>();
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    KERNEL_NAME(const __grid_constant__ Problem p, const __grid_constant__ TileList list, int first_expert,
                int end_expert, int skip_if_empty) {
    Pipeline& pipeline = *(Pipeline*)aligned_shared();
    if (thread() == 0) pipeline.init();
    __syncthreads();
    const int group = uniform(threadIdx.z);
    if (group == GROUPS) {
        if constexpr (TRADES_REGISTERS) keep_registers<LOADER_REGISTERS>();
        load(p, list, pipeline, first_expert, end_expert, skip_if_empty);
    } else {
        if constexpr (TRADES_REGISTERS) claim_registers<PRODUCT_REGISTERS>();
        if (PREFETCH_BYTES > 0 && thread() == 0) prefetch_first_items(p, first_expert, end_expert);
        await_inputs(true);
        if constexpr (PREFETCH_BYTES > 0) touch_first_item(p, list, first_expert, end_expert);
        Products products(p, pipeline, group);
        pipeline.for_each_item([&](const Item& item) __attribute__((always_inline)) { products.take(item); });
    }
}
