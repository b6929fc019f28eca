// The parts of a MoE layer around its expert matmuls. All tensors are float32, with the token first.

static_assert(WARP == 32 && MAX_EXPERTS <= 1024, "a thread for each expert, in one block");
constexpr float LOWEST = -3.0e38f;

// Every thread gets the sum, added in a fixed order so that runs repeat exactly. One call per kernel.
__device__ float block_sum(float value) {
    __shared__ float of_warp[WARP];
    for (int distance = WARP / 2; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / WARP; ++warp) sum += of_warp[warp];
    return sum;
}

// Stands in for the embedding: uniform values of variance 1, from SplitMix64 of the seed and the position.
extern "C" __global__ void moetrace_random_input(float* hidden, int count, unsigned long long seed) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    unsigned long long bits = seed + (i + 1ull) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    hidden[i] = ((bits >> 40) * 0x1p-24f - 0.5f) * 3.4641016f;
}

// RMS norm. One block per token.
extern "C" __global__ void moetrace_norm(const float* __restrict__ hidden, float* __restrict__ normed, int n_embd) {
    hidden += blockIdx.x * n_embd;
    normed += blockIdx.x * n_embd;
    float squares = 0;
    for (int i = threadIdx.x; i < n_embd; i += blockDim.x) squares += hidden[i] * hidden[i];
    const float scale = rsqrtf(block_sum(squares) / n_embd + 1e-6f);
    for (int i = threadIdx.x; i < n_embd; i += blockDim.x) normed[i] = hidden[i] * scale;
}

// One block per expert (x) and token (y).
extern "C" __global__ void moetrace_router(const float* __restrict__ weights, const float* __restrict__ bias,
                                           const float* __restrict__ normed, float* logits, int n_embd) {
    weights += blockIdx.x * n_embd;
    normed += blockIdx.y * n_embd;
    float dot = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < n_embd; i += blockDim.x) dot += weights[i] * normed[i];
    dot = block_sum(dot);
    if (threadIdx.x == 0) logits[blockIdx.y * gridDim.x + blockIdx.x] = dot + bias[blockIdx.x];
}

// The best experts in falling order (unless `ids_given`), and a softmax over them. One block per token, one thread
// per expert, which finds its rank by counting the experts that beat it.
extern "C" __global__ void moetrace_top_k(const float* logits, int* ids, float* shares, int n_experts, int top_k,
                                          int ids_given) {
    __shared__ float logit[MAX_EXPERTS], chosen[MAX_EXPERTS];
    const int me = threadIdx.x;
    ids += blockIdx.x * top_k;
    // fmaxf turns NaN into LOWEST, so the ranks are always a permutation.
    if (me < n_experts) logit[me] = fmaxf(logits[blockIdx.x * n_experts + me], LOWEST);
    __syncthreads();
    if (ids_given) {
        if (me < top_k) chosen[me] = logit[ids[me]];
    } else if (me < n_experts) {
        int rank = 0;
        for (int other = 0; other < n_experts; ++other)
            rank += logit[other] > logit[me] || (logit[other] == logit[me] && other < me);
        if (rank < top_k) ids[rank] = me, chosen[rank] = logit[me];
    }
    __syncthreads();
    if (me >= top_k) return;
    float inverse = 0;
    for (int slot = 0; slot < top_k; ++slot) inverse += expf(chosen[slot] - chosen[me]);
    shares[blockIdx.x * top_k + me] = 1 / inverse;
}

// In place, in `up`.
extern "C" __global__ void moetrace_swiglu(const float* gate, float* up, long long count) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) up[i] *= gate[i] / (1 + expf(-gate[i]));
}

// Adds the experts' weighted outputs to the residual stream. The token is y.
extern "C" __global__ void moetrace_combine(const float* __restrict__ down, const float* __restrict__ shares,
                                            float* hidden, int n_embd, int top_k) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n_embd) return;
    const long long first_pair = blockIdx.y * top_k;
    float sum = 0;
#pragma unroll 8
    for (int slot = 0; slot < top_k; ++slot) sum += shares[first_pair + slot] * down[(first_pair + slot) * n_embd + i];
    hidden[blockIdx.y * n_embd + i] += sum;
}
