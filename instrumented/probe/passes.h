// Times each pass of a scheduler, and the splits, waits and uploads inside it.
#pragma once
#include "routing.h"

// What has happened since the last split ended. The time of an upload runs from its first copy to the split's start.
struct preparation { int64_t wait_ns, upload_start, expert_bytes, dense_bytes; bool in_flight; };

// One for each scheduler, that is, each context of llama.cpp. One thread at a time uses it.
struct context {
    void *scheduler, *nodes;
    int64_t number, pass, start_ns;
    int64_t blocked_ns;  // in fetching the routing, where a backend cannot queue the copy
    int splits;
    bool allocated, devices_described, gpu_busy;
    struct preparation preparation;
    text lines, split_fields;
    struct graph graph;
    struct routing routing;
};

int64_t now_ns(void);
void begin_pass(struct context *context);
void end_pass(struct context *context, bool succeeded);
void note_upload(struct context *context, const tensor *target, size_t bytes, bool in_flight);
void note_wait(struct context *context, int64_t start_ns);
// Returns the start, for `end_split`.
int64_t begin_split(struct context *context, void *backend);
void end_split(struct context *context, void *backend, int64_t start_ns);
// The program has waited for the GPU to finish the last pass.
void note_drain(struct context *context, int64_t start_ns);
// Writes the last pass's routing, if that is still to do. It must come before the next graph or pass.
void settle_routing(struct context *context);
