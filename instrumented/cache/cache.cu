// Grouped decode: the GPU chooses slots and fetches missing experts from pinned host memory, with no word to the host.

typedef unsigned long long u64;
constexpr int MAX = MAX_EXPERTS;  // and slots, and routes in one step
static_assert(MAX <= 1024, "a thread for each, in one block");
constexpr int PROTECTED = 0x7fffffff;

struct Miss {
    int expert, slot, staged_at;  // staged_at is -1 unless the early router has fetched the expert
};

// The state of one layer. All zeros is the empty cache, which is why the two maps hold their value plus one.
struct LayerState {
    u64 step, clock;
    u64 stamp[MAX];            // by slot: the clock at its last use
    u64 counted_in_epoch[MAX];  // by expert; like `count`, it survives eviction
    int count[MAX];
    int slot_of[MAX], expert_in[MAX];
    int n_misses, n_staged;
    Miss misses[MAX];
    int staged[MAX];
    int abandoned[MAX];  // by staged expert: the real router did not choose it
};
static_assert(sizeof(LayerState) <= CACHE_STATE_BYTES);

struct Totals {
    u64 hits, misses, predicted, useful;
};
static_assert(sizeof(Totals) == 8 * CACHE_TOTALS);

// Sizes and offsets count 16-byte words. A staged expert has its banks side by side.
struct Bank {
    const uint4* host;
    uint4* slots;
    long long words, staging_offset, staging_stride;
};
static_assert(sizeof(Bank) == 5 * 8 && sizeof(uint4) == CHUNK, "_bank_table in grouped.py");

// A use count halves with each epoch.
__device__ int decayed_count(const LayerState* state, int expert, u64 epoch) {
    const u64 age = epoch - state->counted_in_epoch[expert];
    return age < 32 ? state->count[expert] >> age : 0;
}

__device__ int position_of(int value, const int* list, int length) {
    for (int i = 0; i < length; ++i)
        if (list[i] == value) return i;
    return -1;
}

__device__ int count_before(const bool* flags, int end) {
    int count = 0;
    for (int i = 0; i < end; ++i) count += flags[i];
    return count;
}

// One step of decayed LFU. One block, whose thread t stands both for route t and for slot t. No slot's key changes
// while the misses are placed, so the n-th miss takes the slot of rank n, and all can be placed at once.
extern "C" __global__ void moetrace_cache_plan(LayerState* state, Totals* totals, const int* ids, int* slot_ids,
                                               int n_routes, int n_slots, int half_life, int by_frequency,
                                               int predicted) {
    __shared__ int route[MAX], uses[MAX], slot_of_rank[MAX];
    __shared__ u64 stamp[MAX];
    __shared__ bool first[MAX], missing[MAX];
    const int t = threadIdx.x;
    const bool is_route = t < n_routes, is_slot = t < n_slots;
    const int n_staged = predicted ? state->n_staged : 0;
    const u64 epoch = state->step / half_life, clock = state->clock;
    const int expert = is_route ? ids[t] : 0;
    int slot = state->slot_of[expert] - 1;
    if (is_route) route[t] = expert;
    if (is_slot) {
        const int occupant = state->expert_in[t] - 1;
        uses[t] = by_frequency && occupant >= 0 ? decayed_count(state, occupant, epoch) : 0;
        stamp[t] = state->stamp[t];
    }
    __syncthreads();

    if (t < n_staged && position_of(state->staged[t], route, n_routes) < 0) state->abandoned[t] = 1;
    if (is_route) {
        first[t] = position_of(expert, route, t) < 0;
        missing[t] = first[t] && slot < 0;
        if (first[t] && slot >= 0) uses[slot] = PROTECTED;
    }
    __syncthreads();

    if (is_slot) {
        int rank = 0;
        for (int s = 0; s < n_slots; ++s)
            rank += uses[s] != uses[t] ? uses[s] < uses[t] : stamp[s] != stamp[t] ? stamp[s] < stamp[t] : s < t;
        slot_of_rank[rank] = t;
    }
    __syncthreads();

    if (is_route && missing[t]) {
        const int nth = count_before(missing, t), staged_at = position_of(expert, state->staged, n_staged);
        slot = slot_of_rank[nth];
        if (const int evicted = state->expert_in[slot]) state->slot_of[evicted - 1] = 0;
        state->expert_in[slot] = expert + 1;
        state->slot_of[expert] = slot + 1;
        state->misses[nth] = {expert, slot, staged_at};
        if (staged_at >= 0) atomicAdd(&totals->useful, 1ull);
    }
    if (is_route && first[t]) {
        state->count[expert] = decayed_count(state, expert, epoch) + 1;
        state->counted_in_epoch[expert] = epoch;
        state->stamp[slot] = clock + 1 + count_before(first, t);
    }
    __syncthreads();

    if (is_route) slot_ids[t] = state->slot_of[expert] - 1;
    if (t == 0) {
        const int distinct = count_before(first, n_routes), misses = count_before(missing, n_routes);
        state->step += 1;
        state->clock = clock + distinct;
        state->n_misses = misses;
        atomicAdd(&totals->hits, (u64)(distinct - misses));
        atomicAdd(&totals->misses, (u64)misses);
    }
}

// Lists the predicted experts that are not in a slot. One block, one thread per prediction.
extern "C" __global__ void moetrace_cache_predict(LayerState* state, Totals* totals, const int* ids, int n_ids) {
    __shared__ bool wanted[MAX];
    const int t = threadIdx.x;
    if (t < n_ids) {
        wanted[t] = !state->slot_of[ids[t]] && position_of(ids[t], ids, t) < 0;
        state->abandoned[t] = 0;
    }
    __syncthreads();
    if (t < n_ids && wanted[t]) state->staged[count_before(wanted, t)] = ids[t];
    if (t == 0) {
        state->n_staged = count_before(wanted, n_ids);
        atomicAdd(&totals->predicted, (u64)state->n_staged);
    }
}

// All blocks of one x row copy together. Several loads are in flight before the first store: the bus is far away.
__device__ void copy_words(uint4* __restrict__ to, const uint4* __restrict__ from, long long words,
                           const volatile int* abandoned = nullptr) {
    constexpr int DEPTH = 4;
    const long long stride = gridDim.x * blockDim.x;
    for (long long start = blockIdx.x * blockDim.x + threadIdx.x; start < words; start += DEPTH * stride) {
        if (abandoned && *abandoned) return;
        uint4 held[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; ++i)
            if (start + i * stride < words) held[i] = from[start + i * stride];
#pragma unroll
        for (int i = 0; i < DEPTH; ++i)
            if (start + i * stride < words) to[start + i * stride] = held[i];
    }
}

// Fills the slots of this step's misses, from staging where the early router was right. The bank is y.
extern "C" __global__ void moetrace_cache_upload(const LayerState* state, const Bank* banks, const uint4* staging) {
    const Bank bank = banks[blockIdx.y];
    for (int i = 0; i < state->n_misses; ++i) {
        const Miss miss = state->misses[i];
        const uint4* from = miss.staged_at < 0 ? bank.host + miss.expert * bank.words
                                               : staging + miss.staged_at * bank.staging_stride + bank.staging_offset;
        copy_words(bank.slots + miss.slot * bank.words, from, bank.words);
    }
}

// Fetches the predicted experts into staging. Slots are untouched, so a wrong guess evicts nothing. The plan may
// run meanwhile on the other stream: it calls off the wrong guesses, which would otherwise hold up the real misses.
extern "C" __global__ void moetrace_cache_prefetch(const LayerState* state, const Bank* banks, uint4* staging) {
    const Bank bank = banks[blockIdx.y];
    for (int i = 0; i < state->n_staged; ++i)
        copy_words(staging + i * bank.staging_stride + bank.staging_offset, bank.host + state->staged[i] * bank.words,
                   bank.words, state->abandoned + i);
}
