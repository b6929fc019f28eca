// GGUF blocks, decoded in registers into tensor-core operands. TYPE names the struct in use.
//
// K is cut into slices of STEPS steps: 256 weights for the quantized types, whatever their block size.
// A Format object is one lane's view of one row's slice, which starts `skew` bytes into `line` (shared memory).
// decode(step) gives 8 consecutive weights, from offset(part, step) on, as halves in the order 0 2 1 3 4 6 5 7.
//
// Integers become f16 without a conversion: 0x6400 | n is 1024 + n, and 0x5400 | n << 4 is 64 + n.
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
    u32 operator[](int i) const { return whole ? aligned[i] : __byte_perm(aligned[i], aligned[i + 1], pick); }
};

inline u32 half_at(const u8* line, int at) { return twice(*(const u16*)(line + at), 0); }

// Two bytes of a word, each less `zero`.
inline u32 two_bytes(u32 word, u32 pick, u32 zero) {
    return sub2(__byte_perm(word, 0x64646464, pick), (0x6400 + zero) * 0x10001);
}

inline uint4 from_bytes(u32 a, u32 b, u32 zero) {
    return {two_bytes(a, 0x4240, zero), two_bytes(a, 0x4341, zero), two_bytes(b, 0x4240, zero),
            two_bytes(b, 0x4341, zero)};
}

inline uint4 from_nibbles(u32 a, u32 b, int high, u32 zero) {
    const u32 mask = 0x000f000f << 4 * high, base = high ? 0x54005400 : 0x64006400;
    const auto two = [=](u32 word) { return sub2(and_or(word, mask, base), base + (zero << 4 * high) * 0x10001); };
    return {two(a), two(a >> 8), two(b), two(b >> 8)};
}

inline uint4 scaled(uint4 q, u32 scale) {
    return {mul2(q.x, scale), mul2(q.y, scale), mul2(q.z, scale), mul2(q.w, scale)};
}

struct Quantized {
    static constexpr int STEPS = 8;
    static constexpr bool INTERLEAVED = true;
};

// d, dmin, then eight 6-bit scales and minimums in 12 bytes. A lane takes two sub-blocks of 32, which share their
// bytes.
struct WithMinimums : Quantized {
    u32 scales, minimums;
    static int offset(int part, int step) { return 64 * part + 32 * (step % 2) + 8 * (step / 2); }

    void read_header(const u8* line) {
        const uint4 h = *(const uint4*)line;
        const auto six_bits = [](u32 first, u32 rest) {
            const u32 four = part() < 2 ? first & 0x3f3f3f3f : (rest & 0x0f0f0f0f) | (first >> 2 & 0x30303030);
            return two_bytes(four, part() % 2 ? 0x4342 : 0x4140, 0);
        };
        scales = mul2(six_bits(h.y, h.w), twice(h.x, 0));
        minimums = mul2(six_bits(h.z, h.w >> 4), twice(h.x ^ 0x80000000, 1));
    }

    uint4 finish(uint4 q, int step) const {
        const u32 s = twice(scales, step % 2), m = twice(minimums, step % 2);
        return {fma2(q.x, s, m), fma2(q.y, s, m), fma2(q.z, s, m), fma2(q.w, s, m)};
    }
};

// The two words of a step, out of 32 bytes read 16 at a time.
inline uint2 step_words(const uint4* bytes, int step) {
    const uint4 v = bytes[step / 4];
    return step / 2 % 2 ? uint2{v.z, v.w} : uint2{v.x, v.y};
}

struct q4_K : WithMinimums {
    static constexpr int BYTES = 144;
    uint4 nibbles[2];

    void open(const u8* line, int) {
        read_header(line);
        for (int i = 0; i < 2; ++i) nibbles[i] = ((const uint4*)line)[1 + 2 * part() + i];
    }

    uint4 decode(int step) const {
        const uint2 q = step_words(nibbles, step);
        return finish(from_nibbles(q.x, q.y, step % 2, 0), step);
    }
};

struct q5_K : WithMinimums {
    static constexpr int BYTES = 176;
    uint4 fifth_bits[2], nibbles[2];

    void open(const u8* line, int) {
        read_header(line);
        for (int i = 0; i < 2; ++i) {
            fifth_bits[i] = ((const uint4*)line)[1 + i];
            nibbles[i] = ((const uint4*)line)[3 + 2 * part() + i];
        }
    }

    uint4 decode(int step) const {
        const uint2 q = step_words(nibbles, step), h = step_words(fifth_bits, step);
        const auto join = [=](u32 low, u32 high) {
            return and_or(low >> 4 * (step % 2), 0x0f0f0f0f, high >> 2 * part() << (4 - step % 2) & 0x10101010);
        };
        return finish(from_bytes(join(q.x, h.x), join(q.y, h.y), 0), step);
    }
};

// 128 bytes of nibbles, 64 of 2-bit tops, 16 signed scales, d. A lane takes 8 of every 32 weights.
struct q6_K : Quantized {
    static constexpr int BYTES = 210;
    u32 words[6][2], scales[4];
    static int offset(int part, int step) { return 32 * step + 8 * part; }

    void open(const u8* line, int skew) {
        const Words bits(line + 8 * part(), skew), signed_scales(line + 192, skew);
        const u32 d = half_at(line + 208, skew);
        for (int i = 0; i < 12; ++i) words[i / 2][i % 2] = bits[i / 2 * 8 + i % 2];
        for (int i = 0; i < 4; ++i)
            scales[i] = mul2(two_bytes(signed_scales[i] ^ 0x80808080, part() < 2 ? 0x4240 : 0x4341, 128), d);
    }

    uint4 decode(int step) const {
        const int half = step / 4, quarter = step % 4;
        const auto join = [&](int i) {
            const u32 low = words[2 * half + quarter % 2][i], top = words[4 + half][i];
            return and_or(low >> 4 * (quarter / 2), 0x0f0f0f0f,
                          (quarter < 3 ? top << (4 - 2 * quarter) : top >> 2) & 0x30303030);
        };
        return scaled(from_bytes(join(0), join(1), 32), twice(scales[step / 2], step % 2));
    }
};

// Blocks of d and 32 weights. A lane takes two blocks.
template <int BLOCK_BYTES> struct SmallBlocks : Quantized {
    static constexpr int BYTES = 8 * BLOCK_BYTES;
    u32 d[2];
    Words quants[2];

    void open(const u8* line, int skew) {
        line += 2 * BLOCK_BYTES * part();
        for (int i = 0; i < 2; ++i) {
            d[i] = half_at(line, skew + i * BLOCK_BYTES);
            quants[i] = Words(line, skew + i * BLOCK_BYTES + 2, K % 256 == 0);
        }
    }
};

struct q8_0 : SmallBlocks<34> {
    static int offset(int part, int step) { return 64 * part + 8 * step; }

    uint4 decode(int step) const {
        const auto word = [&](int i) { return quants[step / 4][step % 4 * 2 + i] ^ 0x80808080; };
        return scaled(from_bytes(word(0), word(1), 128), d[step / 4]);
    }
};

// Low nibbles are a block's first 16 weights, high nibbles the rest.
struct NibbleBlocks : SmallBlocks<18> {
    static int offset(int part, int step) { return 64 * part + 32 * (step / 4) + 16 * (step % 2) + 8 * (step / 2 % 2); }
    u32 word(int step, int i) const { return quants[step / 4][step / 2 % 2 * 2 + i]; }
};

struct q4_0 : NibbleBlocks {
    uint4 decode(int step) const {
        return scaled(from_nibbles(word(step, 0), word(step, 1), step % 2, 8), d[step / 4]);
    }
};

struct iq4_nl : NibbleBlocks {
    // Four nibbles to their levels plus 128. A byte permutation looks up eight entries, so it takes two and a choice.
    static u32 levels(u32 nibbles) {
        const u32 low = __byte_perm(0x3f2d1801, 0x766a5d4f, nibbles & 0x7777);
        const u32 high = __byte_perm(0xa6998d81, 0xf1d9c5b5, nibbles & 0x7777);
        return __byte_perm(low, high, and_or(nibbles >> 1, 0x4444, 0x3210));
    }

    uint4 decode(int step) const {
        const auto four = [=](u32 w) { return __byte_perm(levels(w), levels(w >> 16), step % 2 ? 0x7531 : 0x6420); };
        return scaled(from_bytes(four(word(step, 0)), four(word(step, 1)), 128), d[step / 4]);
    }
};

#ifndef UNROLL
#define UNROLL 8
#endif

// Nothing to decode, and in their natural order. The slice is as long as MMF's unroll depth.
struct f16 {
    static constexpr int STEPS = UNROLL, BYTES = 64 * STEPS;
    static constexpr bool INTERLEAVED = false;
    const uint4* halves;
    static int offset(int part, int step) { return 8 * position(part, step); }
    void open(const u8* line, int) { halves = (const uint4*)line; }
    uint4 decode(int step) const { return halves[position(part(), step)]; }
};
using bf16 = f16;

using Format = TYPE;
constexpr int SLICE = 32 * Format::STEPS;
constexpr int SLICES = ceil_div(K, SLICE);
