// One kernel as a shared library. KERNEL_FILE and the kernel's macros come from the command line.
#include "cuda.h"
#include KERNEL_FILE

extern "C" void launch(const dim3* grid_and_block, void** arguments, unsigned char* shared, int shared_bytes) {
    gridDim = grid_and_block[0], blockDim = grid_and_block[1];
    cpu::run_grid(KERNEL_NAME, arguments, shared, shared_bytes);
}
