// Float matrix times vector, without tensor cores and with the activations left in f32.
// A warp takes two rows, or one row of up and of gate. Grid: (groups of rows, slots, tokens).
#include "activations.cuh"

inline float dot(float sum, uint4 halves, const Eight& x) {
    const float2 a = unpack(halves.x), b = unpack(halves.y), c = unpack(halves.z), d = unpack(halves.w);
    return sum + a.x * x.a.x + a.y * x.a.y + b.x * x.a.z + b.y * x.a.w + c.x * x.b.x + c.y * x.b.y + d.x * x.b.z +
           d.y * x.b.w;
}

extern "C" __global__ void __launch_bounds__(WARP* SMALL_BLOCK_WARPS) KERNEL_NAME(const __grid_constant__ Problem p) {
    await_ids(p);
    const int pair = blockIdx.z * p.top_k() + blockIdx.y, expert = p.expert_of(pair);
    const int row = (blockIdx.x * warps() + warp()) * (FUSED ? 1 : 2);
    if (expert < 0 || row >= ROWS) return;
    const bool two_rows = !FUSED && row + 1 < ROWS;
    const u64 start = (u64(expert) * ROWS + row) * ROW_BYTES;
    const u8* lines[2] = {p.weights + start, FUSED ? p.gate + start : p.weights + start + (two_rows ? ROW_BYTES : 0)};
    const float* x = p.x + u64(p.input_of(pair)) * K;

    float sums[2] = {};
    for (int first = 8 * lane(); first < K; first += 256 * UNROLL) {
        uint4 halves[UNROLL][2] = {};
#pragma unroll
        for (int i = 0; i < UNROLL; ++i)
            for (int line = 0; line < 2; ++line)
                if (first + 256 * i < K) halves[i][line] = load_streaming(lines[line] + 2 * (first + 256 * i));
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            const Eight values(x, first + 256 * i, K);
            for (int line = 0; line < 2; ++line) sums[line] = dot(sums[line], halves[i][line], values);
        }
    }
    for (float& sum : sums)
        for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);

    float* out = p.out + u64(pair) * ROWS + row;
    if (lane() == 0) out[0] = FUSED ? swiglu(sums[0], sums[1]) : sums[0];
    if (lane() == 0 && two_rows) out[1] = sums[1];
}
