#define _GNU_SOURCE
#include "passes.h"

#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "nvtx.h"

// Waiting for an upload delays the next launch by microseconds, which only a prompt can afford.
enum { NARROWEST_AWAITED_PASS = 16 };

int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

void begin_pass(struct context *context) {
    static _Atomic int64_t next_pass;
    settle_routing(context);
    context->pass = next_pass++;
    context->splits = context->split_fields.length = 0;
    context->blocked_ns = 0;
    context->gpu_busy = false;
    context->preparation = (struct preparation){0};
    push_range("pass", context->pass, -1);
    context->start_ns = now_ns();
}

// The scheduler names its copy of a weight like CUDA0#blk.0.ffn_up_exps.weight#0.
void note_upload(struct context *context, const tensor *target, size_t bytes, bool in_flight) {
    const char *name = name_of(target);
    bool is_matrix = strstr(name, ".weight");
    if (!is_matrix && !strstr(name, "blk.")) return;
    struct preparation *next = &context->preparation;
    if (!next->upload_start) {
        push_range("upload", context->pass, context->splits);
        next->upload_start = now_ns();
    }
    *(is_matrix && strstr(name, "exps") ? &next->expert_bytes : &next->dense_bytes) += bytes;
    next->in_flight |= in_flight;
}

void note_wait(struct context *context, int64_t start_ns) {
    if (!context->preparation.upload_start) context->preparation.wait_ns += now_ns() - start_ns;
}

// A copy from pinned memory returns at once. Unless it is waited for here, its time is mixed with the kernels'.
int64_t begin_split(struct context *context, void *backend) {
    struct preparation *next = &context->preparation;
    if (next->in_flight && context->graph.width >= NARROWEST_AWAITED_PASS) {
        ggml.backend_synchronize(backend);
        next->in_flight = false;
    }
    if (next->upload_start) pop_range();
    push_range("split", context->pass, context->splits);
    return now_ns();
}

void end_split(struct context *context, void *backend, int64_t start_ns) {
    int64_t end_ns = now_ns();
    pop_range();
    struct preparation *done = &context->preparation;
    text *to = &context->split_fields;
    add_word(to, context->splits++ ? "," : " splits=", ggml.backend_name(backend));
    add_number(to, ":", start_ns - context->start_ns);
    add_number(to, ":", end_ns - start_ns);
    add_number(to, ":", done->wait_ns);
    if (done->upload_start) {
        add_number(to, ":", done->expert_bytes);
        add_number(to, ":", done->dense_bytes);
        if (!done->in_flight) add_number(to, ":", start_ns - done->upload_start);
    }
    context->gpu_busy |= !runs_on_cpu(backend);
    *done = (struct preparation){0};
}

static void describe_pass(struct context *context, int64_t end_ns) {
    text *lines = &context->lines, *splits = &context->split_fields;
    const struct graph *graph = &context->graph;
    begin_line(lines, "pass");
    add_number(lines, " pass=", context->pass);
    add_number(lines, " context=", context->number);
    add_model(lines, " model=", graph);
    add_number(lines, " graph=", graph->identity.id);
    add_number(lines, " width=", graph->width);
    if (graph->outputs >= 0) add_number(lines, " outputs=", graph->outputs);
    add_number(lines, " start_ns=", context->start_ns);
    add_number(lines, " end_ns=", end_ns);
    if (!splits->failed) add_bytes(lines, splits->bytes, splits->length);
    end_line(lines);
}

void end_pass(struct context *context, bool succeeded) {
    int64_t end_ns = now_ns();
    if (context->preparation.upload_start) pop_range();
    pop_range();
    if (!succeeded) {
        context->gpu_busy = false;
        return;
    }
    describe_pass(context, end_ns);
    if (!context->devices_described) describe_devices(context->scheduler, &context->lines);
    context->devices_described = true;
    append_to(LOG, &context->lines);
    if (!context->routing.count || !can_write(ROUTING)) return;
    int64_t start_ns = now_ns();
    start_fetching(&context->routing);
    context->blocked_ns = now_ns() - start_ns;
    if (!context->gpu_busy) settle_routing(context);
}

static void write_routing(struct context *context) {
    describe_routes(&context->routing, &context->graph, context->number, context->pass, &context->lines);
    append_to(ROUTING, &context->lines);
}

void note_drain(struct context *context, int64_t start_ns) {
    if (!context->gpu_busy) return;
    context->gpu_busy = false;
    int64_t end_ns = now_ns();
    begin_line(&context->lines, "drain");
    add_number(&context->lines, " pass=", context->pass);
    add_number(&context->lines, " drain_ns=", context->blocked_ns + end_ns - start_ns);
    end_line(&context->lines);
    append_to(LOG, &context->lines);
    if (context->routing.fetching) write_routing(context);
    context->routing.fetching = false;
}

void settle_routing(struct context *context) {
    if (!context->routing.fetching) return;
    int64_t start_ns = now_ns();
    finish_fetching(&context->routing);
    note_drain(context, start_ns);
    write_routing(context);
}
