// Enough of CUDA to run a kernel on a CPU. Blocks run in turn; a thread is a fiber that yields at each barrier.
#pragma once
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>

#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

struct alignas(8) int2 {
    int x, y;
};
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) int4 {
    int x, y, z, w;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct dim3 {
    unsigned x, y, z;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }

namespace cpu {
constexpr int MAX_THREADS = 1024, STACK_BYTES = 1 << 16;
struct Barrier {
    int arrived, generation;
};
struct Fiber {
    jmp_buf resume;
    bool started, finished;
    int exchanges;
};
static Fiber fibers[MAX_THREADS];
static Barrier block_barriers[16], warp_barriers[32];
static jmp_buf scheduler;
static int current, alive;
static bool progressed;
static unsigned char* shared_memory;
static std::function<void()> kernel;

inline void require(bool holds, const char* what) {
    if (!holds) fprintf(stderr, "emulated kernel: %s\n", what), abort();
}

inline void yield() {
    if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

// `needed` is a reference because threads that have returned no longer count.
inline void wait_at(Barrier& barrier, const int& needed) {
    const int generation = barrier.generation;
    ++barrier.arrived, progressed = true;
    while (barrier.generation == generation) {
        if (barrier.arrived >= needed)
            barrier = {0, generation + 1};
        else
            yield();
    }
    progressed = true;
}

// Every lane's value. Two buffers alternate, so one barrier is enough.
template <class T> const T* of_lanes(T value) {
    static T values[2][MAX_THREADS];
    T* buffer = values[fibers[current].exchanges++ % 2];
    buffer[current] = value;
    wait_at(warp_barriers[current / 32], 32);
    return buffer + current / 32 * 32;
}

template <class T, class Join> T over_lanes(T value, Join join) {
    const T* all = of_lanes(value);
    T result = all[0];
    for (int lane = 1; lane < 32; ++lane) result = join(result, all[lane]);
    return result;
}

static void run_thread() {
    kernel();
    fibers[current].finished = progressed = true, --alive;
    _longjmp(scheduler, 1);
}

static void resume() {
    static char stacks[MAX_THREADS][STACK_BYTES];
    static ucontext_t context;
    if (_setjmp(scheduler)) return;
    if (std::exchange(fibers[current].started, true)) _longjmp(fibers[current].resume, 1);
    if (!context.uc_stack.ss_sp) getcontext(&context);
    context.uc_stack = {stacks[current], 0, STACK_BYTES};
    makecontext(&context, run_thread, 0);
    setcontext(&context);
}

// Each warp runs as far ahead of the next as barriers let it, which brings out a missing one.
static void run_block() {
    const int threads = alive = blockDim.x * blockDim.y * blockDim.z;
    std::fill_n(fibers, threads, Fiber{});
    while (alive) {
        bool any_progress = false;
        for (int warp = 0; warp < threads / 32; ++warp) do {
                progressed = false;
                for (current = 32 * warp; current < 32 * warp + 32; ++current) {
                    threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y,
                                 current / blockDim.x / blockDim.y};
                    if (!fibers[current].finished) resume();
                }
                any_progress |= progressed;
            } while (progressed);
        require(any_progress, "deadlock");
    }
}

template <class T> T copy_of(const void* unaligned) {
    T value;
    return memcpy(&value, unaligned, sizeof value), value;
}

template <class... Parameters, size_t... I>
void call(void (*entry)(Parameters...), void** arguments, std::index_sequence<I...>) {
    entry(copy_of<Parameters>(arguments[I])...);
}

template <class... Parameters>
void run_grid(void (*entry)(Parameters...), void** arguments, unsigned char* shared, int shared_bytes) {
    kernel = [=] { call(entry, arguments, std::index_sequence_for<Parameters...>()); };
    shared_memory = shared;
    for (unsigned block = 0; block < gridDim.x * gridDim.y * gridDim.z; ++block) {
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
        memset(shared, 0xff, shared_bytes);
        run_block();
    }
}
}  // namespace cpu

inline void __syncthreads() { cpu::wait_at(cpu::block_barriers[0], cpu::alive); }
inline void __syncwarp() { cpu::wait_at(cpu::warp_barriers[cpu::current / 32], 32); }
inline int __syncthreads_count(bool counts) {
    static int total;
    total += counts;
    __syncthreads();
    const int result = total;
    __syncthreads();
    total = 0;
    __syncthreads();
    return result;
}

inline unsigned __ballot_sync(unsigned, bool set) {
    return cpu::over_lanes(unsigned(set) << cpu::current % 32, std::bit_or());
}
inline int __reduce_add_sync(unsigned, int value) { return cpu::over_lanes(value, std::plus()); }
inline unsigned __reduce_or_sync(unsigned, unsigned value) { return cpu::over_lanes(value, std::bit_or()); }
inline unsigned __reduce_max_sync(unsigned, unsigned value) {
    return cpu::over_lanes(value, [](auto a, auto b) { return std::max(a, b); });
}
template <class T> T __shfl_sync(unsigned, T value, int lane) { return cpu::of_lanes(value)[lane % 32]; }
template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
    return cpu::of_lanes(value)[cpu::current % 32 ^ distance];
}
inline unsigned __match_any_sync(unsigned, int value) {
    const int* all = cpu::of_lanes(value);
    unsigned same = 0;
    for (int lane = 0; lane < 32; ++lane) same |= unsigned(all[lane] == value) << lane;
    return same;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
template <class T> T atomicAdd(T* to, T value) { return std::exchange(*to, *to + value); }
inline unsigned __byte_perm(unsigned a, unsigned b, unsigned pick) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i)
        result |= (((unsigned long long)b << 32 | a) >> 8 * (pick >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}
