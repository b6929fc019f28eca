// Converts the activations to halves, a block to a row.
#include "activations.cuh"

extern "C" __global__ void __launch_bounds__(WARP* SMALL_BLOCK_WARPS) KERNEL_NAME(const __grid_constant__ Problem p) {
    await_inputs();
    convert_row(p, blockIdx.x, blockIdx.x);
}
