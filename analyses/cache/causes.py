"""Every blocker of the three cache features: its code, its usual title and the change to try."""

from collections.abc import Iterable

from moetrace.analyses.cache.runs import Places
from moetrace.analyses.verdicts import Basis, Blocker

SWITCH = "--experimental-logs (in some builds GGML_CUDA_MOE_MM_DEBUG=1)"
RECORD = f"Rerun with -lv 4 and {SWITCH}; save both streams."
_READ_PLANS = "The moe-grouped-plan lines of a newer build name the reason, with the debug switch and -lv 4."
_UNSUPPORTED = "This build does not support the model's layout; try a newer one, or run without the cache."

CAUSES: dict[str, tuple[str, str]] = {
    # Why the log is silent
    "cache_off": ("The cache is off", "Set --moe-expert-cache-size to at least the experts used per token."),
    "debug_off": ("The debug switch is off", f"Add {SWITCH}."),
    "low_verbosity": ("The verbosity is below 4, which hides the summary", "Add -lv 4."),
    "stdout_missing": ("The counters go to stdout, which was not saved", "Save both streams: > server.log 2>&1."),
    "dynamic_backend": (
        "A dynamic-backend build never prints the counters",
        "If the other changes bring no moe-cache line, rebuild with GGML_BACKEND_DL=OFF.",
    ),
    # The cache
    "not_cache_backed": (
        "The experts are not in the cache's buffer",
        "Pinning host memory may have failed (-lv 5 shows it): free RAM, unset GGML_CUDA_NO_PINNED, try -fit off.",
    ),
    "too_few_slots": (
        "Too few slots",
        "Raise --moe-expert-cache-size to top_k x the tokens in a step, or lower --parallel or the draft length.",
    ),
    "cache_call_failed": ("A CUDA call of the cache failed", "If GPU memory ran out, lower --moe-expert-cache-size."),
    # Grouped decode
    "no_groups": ("No layer is registered for grouped decode", "Remove LoRA adapters and expert tensor overrides."),
    "coverage": ("A cached matmul belongs to no group", "Remove LoRA adapters and expert tensor overrides."),
    "prefill_only": (
        "Only a prompt was seen",
        "Record a request that generates tokens.",
    ),
    "unflagged_decode": (
        "Plain decode has no grouping flag and is planned as prefill",
        "Use speculative decode, whose graphs carry the flag, or a build that groups plain decode.",
    ),
    "required_unsupported": (
        "A required grouped plan was refused",
        "Speculation requires it, and the refusal hides the reason: rerun without speculation. "
        "If only the draft fails, set --spec-draft-moe-expert-cache-size 0.",
    ),
    "fallback": ("Decode fell back from the grouped path", _READ_PLANS),
    "certificate_failed": ("The grouped plan failed its checks", _READ_PLANS),
    "stream": ("A layer's matmuls do not share one CUDA stream", "Unset GGML_CUDA_GRAPH_OPT."),
    "not_admitted": (
        "Grouped decode was planned but never started",
        "Lower --moe-expert-cache-size to free GPU memory, and unset GGML_CUDA_GRAPH_OPT. HIP builds cannot run it.",
    ),
    "grouped_error": (
        "Grouped executions failed to start or finish",
        "Running out of GPU memory is one cause: lower --moe-expert-cache-size.",
    ),
    # The producer's group reasons
    "execution": (
        "The graph has no valid certificate, or more routes than slots",
        "Check that slots >= top_k x the sequences decoding at once.",
    ),
    "capability": ("No grouped kernel for this type, shape or device", "Try another quantization."),
    "consumer_equivalence": (
        "The usual kernel for these experts has no equivalent over slots",
        "Try another quantization, or fewer tokens in a step.",
    ),
    "route": (
        "No top-k sort is found in the experts' graph split",
        "A layer split over GPUs does this: try --split-mode none or a newer build, and keep the router on the GPU.",
    ),
    "materialization": (
        "The GPU cannot address the host weights",
        "Pin them: use --load-mode none, unset GGML_CUDA_NO_PINNED, and check --moe-expert-cache-host-pinned-mb.",
    ),
    "descriptor": ("The layer's set of expert tensors is not supported", _UNSUPPORTED),
    "source": ("A tensor differs from the one that was registered", _UNSUPPORTED),
    "geometry": ("The ids or activations have an unexpected shape", _UNSUPPORTED),
    "duplicate_role": ("An expert tensor is read twice", _UNSUPPORTED),
    "mixed_ids": ("A layer's expert tensors use different ids", _UNSUPPORTED),
    "unsupported_auxiliary": ("A scale or bias is used in a way that is not recognised", _UNSUPPORTED),
    "external_consumer": ("A layer's output is used outside its graph split", _UNSUPPORTED),
    "missing_role": ("One of a layer's expert tensors is outside its graph split", _UNSUPPORTED),
    "unproven": ("The order or number of a tensor's uses cannot be proven", _UNSUPPORTED),
    # The early router
    "router_off": (
        "The early router is off",
        "Set GGML_CUDA_MOE_EARLY_ROUTER=1 (no other value counts), or --moe-early-router in newer builds.",
    ),
    "no_captured_graph": (
        "The router runs only in a captured CUDA graph",
        "Unset GGML_CUDA_DISABLE_GRAPHS. A capture needs consecutive steps of one shape, and Volta or newer.",
    ),
    "draft_graph": ("A draft graph is never predicted", "Nothing, as long as the target model's graph engages."),
    "lookahead": (
        "A look-ahead without the copy engine and its mailbox aborts on an assertion",
        "Set GGML_CUDA_MOE_EARLY_ROUTER_COPY_ENGINE=1 and ..._COPY_MAILBOX=1, or unset ..._LOOKAHEAD.",
    ),
    "router_unbound": (
        "The router cannot predict some layers",
        "Grouped decode goes on without it. Keep the router's weights on the GPU that runs the layer.",
    ),
    "router_disabled": (
        "The router disabled itself",
        "Grouped decode goes on without it. It needs two adjacent layers that it can predict, and memory for buffers.",
    ),
}


def blocker(
    code: str, basis: Basis, at: Places = (), *, detail: str = "", advice: str = "", expected: bool = False
) -> Blocker:
    """`detail` follows the usual title; `advice` replaces the usual advice."""
    title, usual_advice = CAUSES[code]
    return Blocker(
        code, basis, f"{title}: {detail}" if detail else title, advice or usual_advice, expected, evidence=at
    )


def proven(blockers: Iterable[Blocker]) -> list[Blocker]:
    return [found for found in blockers if found.basis != "suspected" and not found.expected]


def ranked(blockers: list[Blocker]) -> tuple[Blocker, ...]:
    """One blocker per code, the best-founded; those that are proven come first."""
    best: dict[str, Blocker] = {}
    for found in sorted(blockers, key=lambda found: (found.expected, found.basis == "suspected")):
        best.setdefault(found.code, found)
    return tuple(best.values())
