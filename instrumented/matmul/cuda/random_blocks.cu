// Fills a tensor with blocks drawn from a pool. Sizes are in bytes.
extern "C" __global__ void moetrace_random_blocks(unsigned char* out, long long size, const unsigned char* pool,
                                                  int pool_blocks, int block) {
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) {
        unsigned long long hash = (i / block + 1) * 0x9e3779b97f4a7c15ull;
        hash = (hash ^ hash >> 31) * 0xbf58476d1ce4e5b9ull;
        out[i] = pool[unsigned(hash >> 32) % pool_blocks * block + i % block];
    }
}
