// The types that are made of blocks of 32 weights.
#pragma once
#include "decoding.cuh"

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
template <int BLOCK_BYTES, int FIRST_WORD = 0> struct NibbleBlocks : SmallBlocks<BLOCK_BYTES> {
    static int offset(int part, int step) { return 64 * part + 32 * (step / 4) + 16 * (step % 2) + 8 * (step / 2 % 2); }
    u32 word(int step, int i) const { return this->quants[step / 4][FIRST_WORD + step / 2 % 2 * 2 + i]; }
};

struct q4_0 : NibbleBlocks<18> {
    uint4 decode(int step) const {
        return scaled(from_nibbles(word(step, 0), word(step, 1), step % 2, 8), d[step / 4]);
    }
};

// Between d and the nibbles, a word of fifth bits.
struct q5_0 : NibbleBlocks<22, 1> {
    uint4 decode(int step) const {
        const auto join = [&](int i) {
            const u32 fifth_bits = quants[step / 4][0] >> (offset(0, step % 4) + 4 * i) & 15;
            const u32 a_bit_a_byte = fifth_bits * 0x02040810 & 0x10101010;
            return and_or(word(step, i) >> 4 * (step % 2), 0x0f0f0f0f, a_bit_a_byte);
        };
        return scaled(from_bytes(join(0), join(1), 16), d[step / 4]);
    }
};

// A nibble names one of 16 levels.
struct iq4_nl : NibbleBlocks<18> {
    static constexpr bool INTERLEAVED = false;

    // Four nibbles to their levels plus 128. The first eight levels are negative, and the rest positive.
    static u32 levels(u32 nibbles) {
        const u32 below_zero = look_up(0x4153687f, 0x0a162331, nibbles);
        const u32 above_zero = look_up(0x26190d01, 0x71594535, nibbles ^ 0x8888);
        return 0x80808080 + above_zero - below_zero;
    }

    uint4 decode(int step) const { return decode(step, {word(step, 0), word(step, 1)}); }

    uint4 decode(int step, uint2 words) const {
        const auto two = [=](u32 bytes) { return two_bytes(levels(bytes), step % 2 ? 0x4341 : 0x4240, 128); };
        return scaled({two(words.x), two(words.x >> 16), two(words.y), two(words.y >> 16)}, d[step / 4]);
    }
};

// d, eight 6-bit scales in 6 bytes, then the nibbles of eight blocks of iq4_nl. It starts on 8 bytes.
struct iq4_xs : iq4_nl {
    static constexpr int BYTES = 136;
    uint2 nibbles[4];

    void open(const u8* line, int skew) {
        const uint2 header = *(const uint2*)(line + skew);
        const u32 low = header.y >> 8 * part(), top = header.x >> (16 + 4 * part());
        const u32 two = (low & 15) | (top & 3) << 4 | (low & 0xf0) << 4 | (top & 12) << 10;
        const u32 scales = mul2(two_bytes(two, 0x4140, 32), twice(header.x, 0));
        for (int i = 0; i < 2; ++i) d[i] = twice(scales, i);
        for (int i = 0; i < 4; ++i) nibbles[i] = ((const uint2*)(line + skew))[1 + 4 * part() + i];
    }

    uint4 decode(int step) const { return iq4_nl::decode(step, nibbles[step / 2]); }
};

// A power of two in one byte, and 4-bit floats: a sign, two bits of exponent and one of mantissa.
struct mxfp4 : NibbleBlocks<17> {
    void open(const u8* line, int skew) {
        for (int i = 0; i < 2; ++i) {
            const int at = skew + 17 * (2 * part() + i);
            const float power = __uint_as_float(u32(line[at]) << 23);
            d[i] = pack(power, power), quants[i] = Words::after_byte(line, at);
        }
    }

    // Put where an f16 has them, a nibble's bits are its value times 2^-14.
    uint4 decode(int step) const {
        const auto placed = [=](u32 w) {
            return (moved(w, 4 * (step % 2), 4) & 0x80808080) | (moved(w, 4 * (step % 2), 1) & 0x7f7f7f7f);
        };
        const u32 a = placed(word(step, 0)), b = placed(word(step, 1)), bits = 0x8e008e00, two_to_14 = 0x74007400;
        return scaled(scaled({a << 8 & bits, a & bits, b << 8 & bits, b & bits}, two_to_14), d[step / 4]);
    }
};
