// The functions of ggml that the probe stands in front of. Each calls the real one exactly once, whatever else fails.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "passes.h"

#define HOOK(name) \
    __attribute__((visibility("default"))) word name(word first, word second, word c, word d, word e, word f)
#define ORIGINAL(hook) original(hook, __builtin_return_address(0))
#define CALL(function) function(first, second, c, d, e, f)

// There is no lock, so none can be left held by a fork.
enum { MAX_CONTEXTS = 64 };
static struct { _Atomic word scheduler; struct context *context; } slots[MAX_CONTEXTS];
static _Thread_local struct context *running;

static int slot_of(word scheduler) {
    for (int slot = 0; scheduler && slot < MAX_CONTEXTS; slot++)
        if (slots[slot].scheduler == scheduler) return slot;
    return -1;
}

static struct context *context_of(word scheduler) {
    int slot = slot_of(scheduler);
    return slot < 0 ? NULL : slots[slot].context;
}

static struct context *new_context(word scheduler) {
    static _Atomic int64_t next_number;
    struct context *context = aligned_alloc(_Alignof(struct context), sizeof *context);
    for (int slot = 0; context && slot < MAX_CONTEXTS; slot++) {
        if (!atomic_compare_exchange_strong(&slots[slot].scheduler, &(word){0}, scheduler)) continue;
        memset(context, 0, sizeof *context);
        context->scheduler = (void *)scheduler;
        context->number = next_number++;
        return slots[slot].context = context;
    }
    free(context);
    return NULL;
}

HOOK(ggml_backend_sched_alloc_graph) {
    entry allocate = ORIGINAL(ALLOCATE);
    void *nodes = (void *)second;
    struct context *context = context_of(first);
    if (!context && library_is_watched(allocate, nodes)) context = new_context(first);
    if (!context) return CALL(allocate);
    settle_routing(context);
    context->routing.count = 0;
    read_graph(&context->graph, nodes);
    word result = CALL(allocate);
    context->allocated = (uint8_t)result;
    if (context->allocated) describe_graph(&context->graph, context->scheduler, &context->lines);
    append_to(LOG, &context->lines);
    if (context->allocated && can_write(ROUTING))
        move_ids(&context->routing, &context->graph, context->scheduler, nodes);
    context->nodes = nodes;
    return result;
}

HOOK(ggml_backend_sched_graph_compute_async) {
    entry compute = ORIGINAL(PASS);
    struct context *context = context_of(first);
    bool is_pass = context && context->allocated && context->nodes == (void *)second && context->graph.identity.layers;
    if (!is_pass || running || !can_write(LOG)) return CALL(compute);
    begin_pass(running = context);
    word status = CALL(compute);
    running = NULL;
    end_pass(context, (int)status == 0);
    return status;
}

HOOK(ggml_backend_sched_synchronize) {
    entry drain = ORIGINAL(DRAIN);
    struct context *context = running ? NULL : context_of(first);
    int64_t start_ns = context ? now_ns() : 0;
    word result = CALL(drain);
    if (context) note_drain(context, start_ns);
    return result;
}

// llama.cpp has freed the backends by now.
HOOK(ggml_backend_sched_free) {
    int slot = slot_of(first);
    if (slot >= 0) {
        struct context *context = slots[slot].context;
        free_stores(&context->routing);
        free(context->lines.bytes);
        free(context->split_fields.bytes);
        free(context);
        slots[slot].scheduler = 0;
    }
    return CALL(ORIGINAL(RELEASE));
}

// What happens inside a split, such as a backend's own waits, belongs to that split.
HOOK(ggml_backend_graph_compute_async) {
    entry compute = ORIGINAL(SPLIT);
    struct context *context = running;
    if (!context) return CALL(compute);
    running = NULL;
    int64_t start_ns = begin_split(context, (void *)first);
    word status = CALL(compute);
    end_split(context, (void *)first, start_ns);
    running = context;
    return status;
}

HOOK(ggml_backend_tensor_set_async) {
    if (running) note_upload(running, (tensor *)second, e, true);
    return CALL(ORIGINAL(SET_ASYNC));
}

// Whole tensors are uploaded this way: dense weights, and experts before b6220.
HOOK(ggml_backend_tensor_copy) {
    const tensor *from = (tensor *)first, *to = (tensor *)second;
    if (running && from->buffer && to->buffer && in_host_memory(from->buffer) && !in_host_memory(to->buffer))
        note_upload(running, to, ggml.nbytes(to), false);
    return CALL(ORIGINAL(COPY));
}

#define WAIT_HOOK(name, hook)                          \
    HOOK(name) {                                       \
        entry wait = ORIGINAL(hook);                   \
        int64_t start_ns = running ? now_ns() : 0;     \
        word result = CALL(wait);                      \
        if (running) note_wait(running, start_ns);     \
        return result;                                 \
    }
WAIT_HOOK(ggml_backend_synchronize, WAIT)
WAIT_HOOK(ggml_backend_event_synchronize, EVENT_WAIT)
