// The part of ggml that the probe uses, declared here so that no header of any one version is needed.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "symbols.h"

// All known versions agree up to `op`. What follows is reached through `layout`.
typedef struct {
    int32_t type;
    void *buffer;
    int64_t ne[4];
    size_t nb[4];
    int32_t op;
} tensor;

struct context_parameters { size_t bytes; void *memory; bool no_alloc; };
enum { TYPE_F32 = 0, TYPE_I32 = 26, OP_NONE = 0, USAGE_WEIGHTS = 1 };

// Each is `ggml_` and this name. ik_llama.cpp lacks the optional ones.
#define REQUIRED_FUNCTIONS(X)                                                         \
    X(void *, init, struct context_parameters)                                        \
    X(void, free, void *)                                                             \
    X(tensor *, new_tensor_3d, void *, int, int64_t, int64_t, int64_t)                \
    X(tensor *, view_2d, void *, tensor *, int64_t, int64_t, size_t, size_t)          \
    X(tensor *, mul_mat_id, void *, tensor *, tensor *, tensor *)                     \
    X(const char *, get_name, const tensor *)                                         \
    X(void *, get_data, const tensor *)                                               \
    X(size_t, nbytes, const tensor *)                                                 \
    X(const char *, op_name, int)                                                     \
    X(const char *, type_name, int)                                                   \
    X(int, graph_n_nodes, void *)                                                     \
    X(tensor **, graph_nodes, void *)                                                 \
    X(const char *, backend_name, void *)                                             \
    X(void, backend_synchronize, void *)                                              \
    X(void, backend_tensor_get_async, void *, const tensor *, void *, size_t, size_t) \
    X(const char *, backend_buffer_name, void *)                                      \
    X(bool, backend_buffer_is_host, void *)                                           \
    X(int, backend_buffer_get_usage, void *)                                          \
    X(void *, backend_buffer_get_type, void *)                                        \
    X(void *, backend_buffer_get_base, void *)                                        \
    X(void, backend_buffer_free, void *)                                              \
    X(void *, backend_buft_alloc_buffer, void *, size_t)                              \
    X(void *, backend_cpu_buffer_type, void)                                          \
    X(int, backend_sched_get_n_backends, void *)                                      \
    X(void *, backend_sched_get_backend, void *, int)                                 \
    X(void *, backend_sched_get_tensor_backend, void *, tensor *)
#define OPTIONAL_FUNCTIONS(X)                        \
    X(void *, backend_get_device, void *)            \
    X(const char *, backend_dev_description, void *) \
    X(void *, backend_dev_host_buffer_type, void *)  \
    X(void, backend_dev_memory, void *, size_t *, size_t *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
extern struct functions { REQUIRED_FUNCTIONS(DECLARE) OPTIONAL_FUNCTIONS(DECLARE) } ggml;
extern struct layout { size_t sources, view_source, view_offset, data, name; } layout;
// The operations' numbers change from build to build. One that a build lacks is -1.
extern struct operations { int get_rows, mul_mat_id, fused_up_gate; } operations;

#define FIELD(of, field, type) (*(type *)((char *)(of) + layout.field))
static inline tensor *source(const tensor *node, int index) { return (&FIELD(node, sources, tensor *))[index]; }
static inline int source_count(void) { return (layout.view_source - layout.sources) / sizeof(tensor *); }
static inline const char *name_of(const tensor *node) { return &FIELD(node, name, char); }

// Whether `allocate` is of the one copy of ggml that is watched. The first call checks that copy, on `graph`.
bool library_is_watched(entry allocate, void *graph);

// A tensor without data, in the caller's memory.
typedef struct { _Alignas(64) char bytes[4096]; } tensor_memory;
tensor *integer_tensor(tensor_memory *memory, int64_t count);

bool in_host_memory(void *buffer);
bool runs_on_cpu(void *backend);
