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

    // For a row's last slice, where the next row's bytes follow.
    void end_after(int weights, int of_lane) {
        for (int i = 0; i < 2; ++i)
            if (of_lane * part() + 32 * i >= weights) d[i] = 0;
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
        const u32 below_zero = look_up(in_register(0x4153687f), 0x0a162331, nibbles);
        const u32 above_zero = look_up(in_register(0x26190d01), 0x71594535, nibbles ^ 0x8888);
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
// Put where an f16 has them, a nibble's bits are its value times 2^-14. One multiplication cannot undo all of that and
// leave room for large scales, so the weights stay 2^SHRUNK too small. They are exact for scales from 2^-15 to 2^9.
struct mxfp4 : NibbleBlocks<17> {
    static constexpr int SHRUNK = 8;
    uint2 nibbles[4];

    void open(const u8* line, int skew) {
        const int at = skew + 34 * part();
        quants[0] = Words::after_byte(line, at);
        quants[1] = ROW_BYTES % 2 ? Words::after_byte(line, at + 17) : quants[0].later(4, 1);
        const auto scale = [&](int i) {
            return fabsf(__uint_as_float(quants[i].from_byte_before() << 23)) * (1 << (14 - SHRUNK));
        };
        const u32 both = pack(scale(0), scale(1));
        for (int i = 0; i < 2; ++i) d[i] = twice(both, i);
        for (int i = 0; i < 4; ++i) nibbles[i] = {word(2 * i, 0), word(2 * i, 1)};
    }

    // Bytes 0 and 2 of a word, then 1 and 3. The sign must move three bits further than the rest.
    static uint2 placed(u32 word, bool high) {
        constexpr u32 BITS = 0x8e008e00;
        if (high) {
            const u32 bytes = blend(word, word >> 3, 0x80808080);
            return {bytes << 8 & BITS, bytes & BITS};
        }
        // 9n + 120 fits a byte. It ends in the last three bits of n, and unless they are zeros, bit 6 is the sign.
        const u32 low = word & 0x0f0f0f0f;
        return {(low * 9 + 0x78787878) << 9 & BITS, (low * 9 + 0x78787878) << 1 & BITS};
    }

    uint4 decode(int step) const {
        const uint2 a = placed(nibbles[step / 2].x, step % 2), b = placed(nibbles[step / 2].y, step % 2);
        return scaled({a.x, a.y, b.x, b.y}, d[step / 4]);
    }
};
