// The inline PTX of compute capability 9.0: barriers in shared memory, and bulk copies. The tests replace this file.
#pragma once
#include <ptx.cuh>

// Swizzled lines repeat their pattern every 1024 bytes.
inline u8* aligned_shared() {
    extern __shared__ __align__(1024) u8 aligned_memory[];
    return aligned_memory;
}

// A barrier's phase ends with its last arrival, once all the bytes that were announced have landed.
inline void init_barrier(u64* barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

inline void arrive(u64* barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

inline void arrive_and_expect(u64* barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
}

// Arrives when this thread's cp.async copies have landed, without waiting for them.
inline void arrive_after_copies(u64* barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Before the first phase has ended, parity 1 counts as over.
inline void await_phase(u64* barrier, u32 parity) {
    asm volatile(
        "{.reg .pred over;\n"
        "again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;\n"
        "@!over bra again;}" ::"r"(shared_address(barrier)),
        "r"(parity)
        : "memory");
}

// Bulk copies see what this thread has stored in shared memory, such as a new barrier, only after this.
inline void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// One box of a tensor, from a 32-bit word of a row on. What lies outside the tensor becomes zeros.
// Rows off a chunk come in bundles, which are three more dimensions of two. With READ_ONCE, L2 evicts the box first.
inline void copy_box(void* to, const TensorMap& map, int word, int row, u64* barrier) {
#if READ_ONCE
#define CACHE_HINT ".L2::cache_hint"
#define EVICT_FIRST ", 0x12f0000000000000"
#else
#define CACHE_HINT
#define EVICT_FIRST
#endif
#define COPY_BOX(DIMENSIONS, PLACE, ...)                                                                              \
    asm volatile("cp.async.bulk.tensor." DIMENSIONS ".shared::cluster.global.mbarrier::complete_tx::bytes" CACHE_HINT \
                 " [%0], [%1, " PLACE "], [%2]" EVICT_FIRST ";" ::"r"(shared_address(to)),                            \
                 "l"(&map), "r"(shared_address(barrier)), __VA_ARGS__                                                 \
                 : "memory")
    if constexpr (ROW_BYTES % CHUNK == 0)
        COPY_BOX("2d", "{%3, %4}", "r"(word), "r"(row));
    else
        COPY_BOX("5d", "{%3, %5, %5, %5, %4}", "r"(word), "r"(u32(row) / BUNDLE_ROWS), "r"(0));
}

inline void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Whole chunks, to L2.
inline void prefetch_bytes(const void* from, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// For each thread of a warpgroup. Some must give up what others claim.
template <int COUNT> inline void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> inline void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
