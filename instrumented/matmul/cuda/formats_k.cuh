// The K-quants: blocks of 256 weights, with a scale for every 16 or 32.
#pragma once
#include "decoding.cuh"

// d, dmin, then eight 6-bit scales and minimums in 12 bytes. A lane takes two sub-blocks of 32, which share their
// bytes.
struct WithMinimums : Quantized {
    u32 scales, minimums;
    static int offset(int part, int step) { return 64 * part + 32 * (step % 2) + 8 * (step / 2); }

    void read_header(const u8* line) {
        const uint4 h = *(const uint4*)line;
        const u32 pick = part() % 2 ? 0x7362 : 0x5140;  // a scale and its minimum, twice
        const u32 first = __byte_perm(h.y, h.z, pick), rest = __byte_perm(h.w, h.w >> 4, pick);
        const u32 four = part() < 2 ? first : blend(rest, first >> 2, 0x0f0f0f0f);
        constexpr u32 ZEROS = 0x64006400;
        scales = mul2(sub2(and_or(four, 0x003f003f, ZEROS), ZEROS), twice(h.x, 0));
        minimums = mul2(sub2(ZEROS, and_or(four >> 8, 0x003f003f, ZEROS)), twice(h.x, 1));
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

// High nibbles stay 64 too large, and their minimum makes up for it. That saves a subtraction, for a twentieth of
// the rounding error that the type has anyway. The low nibbles' 1024 would bring too much error.
struct q4_K : WithMinimums {
    static constexpr int BYTES = 144;
    uint4 nibbles[2];

    void open(const u8* line, int) {
        read_header(line);
        minimums = fma2(scales, 0xd4000000, minimums);  // 0 and -64
        for (int i = 0; i < 2; ++i) nibbles[i] = ((const uint4*)line)[1 + 2 * part() + i];
    }

    uint4 decode(int step) const {
        const uint2 q = step_words(nibbles, step);
        return finish(step % 2 ? raised_nibbles(q.x, q.y, 1) : from_nibbles(q.x, q.y, 0, 0), step);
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
        const Words bits(line + 8 * part(), skew, SPAN % 2 == 0), signed_scales(line + 192, skew, SPAN % 2 == 0);
        const u32 d = half_at(line + 208, skew);
        for (int i = 0; i < 12; ++i) words[i / 2][i % 2] = bits[i / 2 * 8 + i % 2];
        for (int i = 0; i < 4; ++i)
            scales[i] = mul2(two_bytes(signed_scales[i] ^ 0x80808080, part() < 2 ? 0x4240 : 0x4341, 128), d);
    }

    uint4 decode(int step) const {
        const int half = step / 4, quarter = step % 4;
        const auto join = [&](int i) {
            const u32 low = words[2 * half + quarter % 2][i];
            const u32 tops = and_or(words[4 + half][i], 0x33333333 << 2 * (quarter % 2), 0);  // one mask for two steps
            return blend(low >> 4 * (quarter / 2), moved(tops, 2 * quarter, 4), 0x0f0f0f0f);
        };
        return scaled(from_bytes(join(0), join(1), 32), twice(scales[step / 2], step % 2));
    }
};

// 32 bytes of third bits, 64 of 2-bit bottoms, sixteen 6-bit scales in 12 bytes, d. Lanes share it as they do q6_K.
struct q3_K : Quantized {
    static constexpr int BYTES = 110;
    u32 words[3][2], scales[4];
    static int offset(int part, int step) { return 32 * step + 8 * part; }

    void open(const u8* line, int skew) {
        const Words bits(line + 8 * part(), skew, SPAN % 2 == 0), packed(line + 96, skew, SPAN % 2 == 0);
        const u32 d = half_at(line + 108, skew), low[2] = {packed[0], packed[1]}, top = packed[2];
        for (int i = 0; i < 6; ++i) words[i / 2][i % 2] = bits[i / 2 * 8 + i % 2];
        for (int i = 0; i < 4; ++i) {
            const u32 four = and_or(low[i % 2] >> 4 * (i / 2), 0x0f0f0f0f, moved(top, 2 * i, 4) & 0x30303030);
            scales[i] = mul2(two_bytes(four, part() < 2 ? 0x4240 : 0x4341, 32), d);
        }
    }

    uint4 decode(int step) const {
        const auto join = [&](int i) {
            return and_or(words[1 + step / 4][i] >> 2 * (step % 4), 0x03030303,
                          moved(words[0][i], step, 2) & 0x04040404);
        };
        return scaled(from_bytes(join(0), join(1), 4), twice(scales[step / 2], step % 2));
    }
};
