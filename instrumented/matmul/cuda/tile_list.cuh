// The pairs, sorted by expert and cut into column tiles. Mirrors TileList in launches.py.
#pragma once
#include "problem.cuh"

struct TileList {
    int2* before;      // [n_experts + 1]: the tiles and the pairs of earlier experts
    int2* tiles;       // expert, and count of pairs
    int* pairs;        // [tile][COLUMNS]
    float4* partials;  // stream-k: [block][the sums of a tile]
};
