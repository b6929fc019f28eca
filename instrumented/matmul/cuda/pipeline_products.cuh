// A multiplying warpgroup of the wgmma kernel: 64 rows of an item by all its columns.
// Quantized weights are decoded into registers, a batch of steps at a time, while the tensor cores work on the one
// before. Functions this large must be inlined by force: across a real call, ptxas waits behind every wgmma.
#pragma once
#include <wgmma.cuh>

#include "pipeline.cuh"

// The steps that are decoded at once. More hide the wait for the tensor cores, but only two warpgroups have the
// registers for them.
constexpr int BATCH = GROUPS > 2 ? 1 : COLUMNS > 64 ? 2 : 4;
constexpr int PIECE_STEPS = 2 * PIECE_ATOMS;

class Products {
    const Problem& p;
    const int group;
    Pipeline::Spans spans;
    Pipeline::Pieces pieces;

    const u8* await_span() { return spans.await_full().of_group[STAGGERED ? 0 : group]; }

    // PTX asks for a proxy fence between cp.async and wgmma, which would cost 2 to 8%. Like FlashAttention 3, we rely
    // on Hopper's barrier counting a copy only once it has landed. test_models.py repeats large products bit for bit.
    u64 await_piece() { return swizzled(&pieces.await_full()); }

    // A batch stays under way until the next has begun, so a piece is released a batch late. A span's last batch is
    // awaited: with products under way across the loop's end, ptxas would put a wait behind every one.
    template <int N>
    __forceinline__ void multiply_span(const Strip& strip, int span, bool ends_early, float4 (&sums)[N / 8]) {
        const u8* lines = await_span() + threadIdx.y * STRIP_BYTES;
#pragma unroll
        for (int within = 0; within < SPAN; ++within) {
            const bool halved = ends_early && within == SPAN - 1;
            const int steps = halved ? Format::STEPS / 2 : Format::STEPS;
            Format upper, lower;
            strip.open(span, within, lines, upper, lower, halved);
            u64 columns;
#pragma unroll
            for (int step = 0; step < steps; step += BATCH) {
                const bool ends_slice = step + BATCH == steps, last = ends_slice && within == SPAN - 1;
                Operand rows[BATCH];
                for (int i = 0; i < BATCH; ++i) {
                    rows[i] = operand(upper.decode(step + i), lower.decode(step + i));
                    pin(rows[i].first), pin(rows[i].second);
                }
                if (last) spans.finish();
                if (step % PIECE_STEPS == 0) columns = await_piece();
                begin_products();
                for (int i = 0; i < BATCH; ++i) {
                    const int own = (step + i) % PIECE_STEPS;
                    const u64 at = columns + own / 2 * COLUMNS * ATOM_CHUNKS + own % 2 * 4;
                    wgmma<N>(sums, rows[i].first, at), wgmma<N>(sums, rows[i].second, at + 2);
                }
                commit_products();
                last ? await_products<0>() : await_products<1>();
                if (step + within > 0 && step % PIECE_STEPS == 0) pieces.release();
                if (ends_slice || (step + BATCH) % PIECE_STEPS == 0) pieces.advance();
            }
        }
        pieces.release();
        if (ends_early && PIECE_STEPS < Format::STEPS) pieces.skip();
    }

    template <int N> __forceinline__ void multiply_decoded(const Strip& strip, float4 (&sums)[N / 8]) {
#pragma unroll 1
        for (int span = 0; span < SPANS - HALF_TAIL; ++span) multiply_span<N>(strip, span, false, sums);
        if constexpr (HALF_TAIL) multiply_span<N>(strip, SPANS - 1, true, sums);
    }

    // Floats are never staggered, so the warpgroup reads every stage.
    template <int N> __forceinline__ void multiply_floats(float4 (&sums)[N / 8]) {
#pragma unroll 1
        for (int slice = 0; slice < SLICES; ++slice, spans.advance(), pieces.advance()) {
            const u64 rows = swizzled(await_span()), columns = await_piece();
            begin_products();
            for (int i = 0; i < 4; ++i) wgmma<N>(sums, rows + 2 * i, columns + 2 * i);
            commit_products();
            await_products<1>();
            if (slice > 0) spans.release(), pieces.release();
        }
        await_products<0>();
        spans.release(), pieces.release();
    }

    // With the narrowest wgmma that holds the item's columns. Each width is a copy of the loop.
    template <int N> __forceinline__ void multiply(const Item& item, int count) {
        constexpr int NARROWER = N - (N > COLUMNS - 40 ? 8 : 32);  // finely where most counts lie
        if constexpr (NARROWER > 0)
            if (count <= NARROWER) return multiply<NARROWER>(item, count);
        const int strip = item.first_row / STRIP_LINES + group * GROUP_WARPS + threadIdx.y;
        float4 sums[N / 8] = {};
        for (float4& sum : sums) pin(sum);
        if constexpr (Format::QUANTIZED)
            multiply_decoded<N>(Strip(item.expert, strip), sums);
        else
            multiply_floats<N>(sums);
#pragma unroll
        for (int n = 0; n < N / 8; ++n) {
            pin(sums[n]);
            const int column = 8 * n + 2 * part();
            const int2 pairs = *(const int2*)(item.pair + column);
            const float4 sum = by_columns(sums[n], *(const float2*)(item.scale + column));
            if (8 * n < NARROWER || column < count)
                store_column<ROWS % GROUP_ROWS == 0>(p, pairs.x, strip, sum.x, sum.z);
            if (8 * n < NARROWER || column + 1 < count)
                store_column<ROWS % GROUP_ROWS == 0>(p, pairs.y, strip, sum.y, sum.w);
        }
    }

    void sit_out() {
#pragma unroll 1
        for (int piece = 0; piece < PIECES; ++piece) {
            if (piece % (PIECES / SPANS) == 0) spans.skip();
            pieces.skip();
        }
    }

public:
    Products(const Problem& p, Pipeline& pipeline, int group)
        : p(p), group(group), spans(pipeline.spans(group)), pieces(pipeline.pieces()) {}

    __forceinline__ void take(const Item& item) {
        group < uniform(item.groups) ? multiply<COLUMNS>(item, uniform(item.count)) : sit_out();
    }
};
