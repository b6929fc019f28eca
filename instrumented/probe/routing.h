// Reads which experts each layer chose.
//
// ggml reuses the ids' memory later in the pass. Marking them as an output would keep them, but it also stops CUDA
// from fusing the router, and moves every other tensor. So once the graph is allocated, the ids alone are moved to a
// buffer of the probe's, on the same device. One copy for each device then fetches all layers.
#pragma once
#include "graph.h"

enum { MAX_STORES = 16 };

struct store {
    void *backend, *buffer_type, *buffer, *host_buffer;
    size_t used, capacity;
    char *fetched;
    tensor *whole;
    tensor_memory memory;
};

// `ids` is a copy, because the graph may be gone by the time they are written.
struct route { tensor ids, *storage; struct store *store; size_t offset, view_offset; int64_t layer, expert_bytes; };

struct routing {
    struct store stores[MAX_STORES];
    int count;
    bool fetching;
    struct route routes[MAX_LAYERS];
};

void move_ids(struct routing *routing, const struct graph *graph, void *scheduler, void *nodes);
// Queues the copies behind the pass. Waiting for them here would cost a fast GPU 3% of its speed.
void start_fetching(struct routing *routing);
void finish_fetching(struct routing *routing);
// A line for each layer: pid,context,model,pass,phase,layer,top_k,bytes of an expert,the ids token by token.
void describe_routes(const struct routing *routing, const struct graph *graph, int64_t context, int64_t pass,
                     text *to);
void free_stores(struct routing *routing);
