// Loads ggml's functions, and checks its tensors' layout before anything relies on it.
#include "library.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "output.h"

struct functions ggml;
struct layout layout;
struct operations operations = {-1, -1, -1};

// The sources begin here, or in ik_llama.cpp one pointer later. It has also raised their number from 10 to 16.
enum { FIRST_SOURCE = 152, LEAST_NAME_OFFSET = 256, MOST_NAME_OFFSET = 512 };

static bool load_functions(void *library) {
    bool found = library != NULL;
#define LOAD(result, name, ...) found = found && (*(void **)&ggml.name = dlsym(library, "ggml_" #name));
    REQUIRED_FUNCTIONS(LOAD)
    bool required = found;
    OPTIONAL_FUNCTIONS(LOAD)
    return required;
}

// ggml itself says where the name is, without any read of ours. The other fields lie just before it.
static bool guess_layout(const tensor *node) {
    size_t name = (word)ggml.get_name(node) - (word)node;
    layout = (struct layout){FIRST_SOURCE, name - 24, name - 16, name - 8, name};
    return name >= LEAST_NAME_OFFSET && name <= MOST_NAME_OFFSET && name % sizeof(void *) == 0;
}

// Has ggml build an expert matmul of known sizes, and looks for each of them where it should be.
static bool layout_holds(void) {
    static struct { _Alignas(64) char bytes[16384]; } memory;
    void *context = ggml.init((struct context_parameters){sizeof memory, &memory, false});
    if (!context) return false;
    tensor *weights = ggml.new_tensor_3d(context, TYPE_F32, 2, 3, 7);
    tensor *input = ggml.new_tensor_3d(context, TYPE_F32, 2, 1, 5);
    tensor *sorted = ggml.new_tensor_3d(context, TYPE_I32, 7, 6, 1);
    tensor *ids = ggml.view_2d(context, sorted, 4, 5, 28, 8);
    tensor *node = ggml.mul_mat_id(context, weights, input, ids);
    if (!source(node, 0)) layout.sources += sizeof(void *);
    bool holds = ids->type == TYPE_I32 && !ids->buffer && ids->ne[0] == 4 && ids->ne[1] == 5 && ids->nb[1] == 28 &&
                 weights->ne[2] == 7 && weights->op == OP_NONE && source(node, 0) == weights &&
                 source(node, 1) == input && source(node, 2) == ids && FIELD(ids, view_source, tensor *) == sorted &&
                 FIELD(ids, view_offset, size_t) == 8 && FIELD(ids, data, void *) == ggml.get_data(ids) &&
                 node->op > 0 && node->op < 64 && !strcmp(ggml.op_name(node->op), "MUL_MAT_ID");
    operations.mul_mat_id = node->op;
    ggml.free(context);
    return holds;
}

// ggml does not say how many operations it has. Both come before SOFT_MAX in every version.
static void find_operations(void) {
    for (int op = operations.mul_mat_id; op < operations.mul_mat_id + 32; op++) {
        const char *name = ggml.op_name(op);
        if (!strcmp(name, "SOFT_MAX")) break;
        if (!strcmp(name, "GET_ROWS")) operations.get_rows = op;
        if (!strcmp(name, "MOE_FUSED_UP_GATE")) operations.fused_up_gate = op;
    }
}

static const char *obstacle(entry allocate, void *graph) {
    if (sizeof(void *) != 8) return "layout";
    if (!load_functions(library_at((void *)allocate))) return "functions";
    if (ggml.graph_n_nodes(graph) < 1 || !guess_layout(ggml.graph_nodes(graph)[0]) || !layout_holds()) return "layout";
    find_operations();
    return NULL;
}

bool library_is_watched(entry allocate, void *graph) {
    static atomic_flag tried = ATOMIC_FLAG_INIT;
    static _Atomic(entry) watched;
    if (!watched && can_write(LOG) && !atomic_flag_test_and_set(&tried)) {
        const char *reason = obstacle(allocate, graph);
        if (reason) report_obstacle(reason);
        else watched = allocate;
    }
    return watched == allocate;
}

tensor *integer_tensor(tensor_memory *memory, int64_t count) {
    void *context = ggml.init((struct context_parameters){sizeof *memory, memory, true});
    if (!context) return NULL;
    tensor *made = ggml.new_tensor_3d(context, TYPE_I32, count, 1, 1);
    ggml.free(context);
    return made;
}

// ggml does not count repacked weights as being on the host.
bool in_host_memory(void *buffer) {
    const char *name = ggml.backend_buffer_name(buffer);
    return ggml.backend_buffer_is_host(buffer) || !strncmp(name, "CPU", 3) || !strcmp(name, "AMX");
}

bool runs_on_cpu(void *backend) {
    const char *name = ggml.backend_name(backend);
    return !strcmp(name, "CPU") || !strcmp(name, "BLAS") || !strcmp(name, "ZenDNN");
}
