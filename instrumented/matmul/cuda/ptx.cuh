// The inline PTX of compute capability 8.0. The tests replace this file to run the kernels on a CPU.
// A u32 that holds two 16-bit floats is called a pair of halves; BFLOAT selects bf16 for activations and products.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#if BFLOAT
#define HALF "bf16"
#else
#define HALF "f16"
#endif

// How bulk copies see a tensor; the driver fills it in.
struct alignas(64) TensorMap {
    u8 opaque[128];
};

inline u8* dynamic_shared() {
    extern __shared__ __align__(128) u8 memory[];
    return memory;
}

// Lets a launch that overlaps this one start, once every block has called it or ended.
inline void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Before any store, and any load that is more than a guess. A launch that overlaps its predecessor waits here until
// that one has finished. With `holds_next`, the kernel calls let_next_start() later.
inline void await_inputs(bool holds_next = false) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (!holds_next) let_next_start();
}

inline void named_barrier(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

inline u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Copies `size` of 16 bytes and zeroes the rest.
inline void copy_async(void* to, const void* from, int size) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(size)
                 : "memory");
}

inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> inline void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

inline void prefetch(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// For a value that an earlier kernel may still be writing: leaves no stale copy in L1.
inline int load_early(const int* from) {
    int value;
    asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}

// For data read once: leaves L1 to the activations.
inline uint4 load_streaming(const void* from) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from));
    return v;
}

// (a & mask) | bits in one instruction; the compiler makes two of it when both are constants.
inline u32 and_or(u32 a, u32 mask, u32 bits) {
    u32 r;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(r) : "r"(a), "r"(mask), "r"(bits));
    return r;
}

// The bits of `a` under the mask, and those of `b` elsewhere, in one instruction.
inline u32 blend(u32 a, u32 b, u32 mask) {
    u32 r;
    asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(r) : "r"(a), "r"(b), "r"(mask));
    return r;
}

// For each of four nibbles, that byte of the eight in a and b. Nibbles from 8 on give zero, if all bytes are below 128.
inline u32 look_up(u32 a, u32 b, u32 nibbles) {
    u32 r;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(r) : "r"(a), "r"(b), "r"(nibbles));
    return r;
}

inline u32 sub2(u32 a, u32 b) {
    u32 r;
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    return r;
}

inline u32 mul2(u32 a, u32 b) {
    u32 r;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    return r;
}

inline u32 fma2(u32 a, u32 b, u32 c) {
    u32 r;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(r) : "r"(a), "r"(b), "r"(c));
    return r;
}

// One half of a pair, twice. Folds into the operand of the next instruction.
inline u32 twice(u32 pair, int which) {
    u32 r;
    if (which == 0)
        asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l};}" : "=r"(r) : "r"(pair));
    else
        asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h};}" : "=r"(r) : "r"(pair));
    return r;
}

inline u32 pack(float low, float high) {
    u32 r;
    asm("cvt.rn." HALF "x2.f32 %0, %2, %1;" : "=r"(r) : "f"(low), "f"(high));
    return r;
}

inline float2 unpack(u32 pair) {
    if constexpr (BFLOAT) return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
    float2 r;
    asm("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
        : "=f"(r.x), "=f"(r.y)
        : "r"(pair));
    return r;
}

// Four 8 x 8 matrices of halves from shared memory. Lane i names row i % 8 of matrix i / 8.
inline uint4 load_matrices(const uint4* row) {
    uint4 v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(shared_address(row))
                 : "memory");
    return v;
}

inline void mma_16x8x16(float4& sum, uint4 a, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF
        ".f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}
