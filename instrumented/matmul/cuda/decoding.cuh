// What the formats share: reading words, and turning small integers into halves.
// No conversion is needed: 0x6400 | n is 1024 + n, and 0x5400 | n << 4 is 64 + n.
#pragma once
#include "problem.cuh"

// Where a lane's 16 bytes of a step lie in a line of halves. With an odd pitch, no two lanes meet in a bank.
constexpr int position(int part, int step) { return step / 2 * 8 + part * 2 + step % 2; }

// Blocks of most types are only 2-byte aligned, so a word is put together from two.
struct Words {
    const u32* aligned;
    u32 pick;
    bool whole;  // known at compile time to need no second word, which may lie past the line
    Words() = default;
    Words(const u8* line, int at, bool at_is_constant = false)
        : aligned((const u32*)(line + (at & ~3))),
          pick(at & 2 ? 0x5432 : 0x3210),
          whole(at_is_constant && at % 4 == 0) {}

    // From the byte after `at` on, wherever that is.
    static Words after_byte(const u8* line, int at) {
        Words words(line, at);
        words.pick = 0x4321 + 0x1111 * (at & 3);
        return words;
    }

    // The same loads serve both, as long as no word comes to lie across three.
    Words later(int words, int bytes) const {
        Words moved = *this;
        moved.aligned += words, moved.pick += 0x1111 * bytes;
        return moved;
    }

    u32 from_byte_before() const { return __byte_perm(aligned[0], aligned[1], pick - 0x1111); }
    u32 operator[](int i) const { return whole ? aligned[i] : __byte_perm(aligned[i], aligned[i + 1], pick); }
};

// Shifted so that bit `from` becomes bit `to`.
inline u32 moved(u32 word, int from, int to) { return from < to ? word << (to - from) : word >> (from - to); }

inline u32 half_at(const u8* line, int at) { return twice(*(const u16*)(line + at), 0); }

// Hides a constant from ptxas, which would otherwise reload it for each byte permutation.
inline u32 in_register(u32 constant) { return __byte_perm(constant, constant, 0x3210 | (threadIdx.x & 4)); }

// Two bytes of a word, each less `zero`.
inline u32 two_bytes(u32 word, u32 pick, u32 zero) {
    return sub2(__byte_perm(word, in_register(0x64646464), pick), (0x6400 + zero) * 0x10001);
}

inline uint4 from_bytes(u32 a, u32 b, u32 zero) {
    return {two_bytes(a, 0x4240, zero), two_bytes(a, 0x4341, zero), two_bytes(b, 0x4240, zero),
            two_bytes(b, 0x4341, zero)};
}

// Low nibbles plus 1024, or high ones plus 64.
inline uint4 raised_nibbles(u32 a, u32 b, int high) {
    const auto two = [=](u32 word) { return and_or(word, 0x000f000f << 4 * high, high ? 0x54005400 : 0x64006400); };
    return {two(a), two(a >> 8), two(b), two(b >> 8)};
}

inline uint4 from_nibbles(u32 a, u32 b, int high, u32 zero) {
    const uint4 q = raised_nibbles(a, b, high);
    const u32 raised_zero = (high ? 0x5400 + (zero << 4) : 0x6400 + zero) * 0x10001;
    return {sub2(q.x, raised_zero), sub2(q.y, raised_zero), sub2(q.z, raised_zero), sub2(q.w, raised_zero)};
}

inline uint4 scaled(uint4 q, u32 scale) {
    return {mul2(q.x, scale), mul2(q.y, scale), mul2(q.z, scale), mul2(q.w, scale)};
}

struct Quantized {
    static constexpr int STEPS = FULL_STEPS, SHRUNK = 0;
    static constexpr bool QUANTIZED = true, INTERLEAVED = true;
};
