"""Lines in the shapes of each generation, with made-up values, and short ways to read and judge them."""

import lzma
from pathlib import Path

import polars as pl

from moetrace.analyses.cache import conclusions
from moetrace.analyses.frames import Frames
from moetrace.parsers.log.reader import other_frames, read_log
from moetrace.parsers.schemas import SCHEMAS

DATA = Path(__file__).with_name("data")
EXAMPLE = Path(__file__).parents[2] / "app/examples/expert-cache/slots-8.log.xz"

LOAD = "0.00.242.388 I srv    load_model: loading model 'model.gguf'"
FALLBACK = "I moe-cache: device 1 grouped decode unavailable for 12 group(s); using cached mul_mat_id fallback"
REFUSED = "E moe-cache: required grouped execution failed: grouped plan unavailable"
CERTIFICATE = "E moe-cache: grouped decode certificate failed: "

_B_HEAD = """registered covered plan_calls plan_compiles plan_reuses calls ready ready_min ready_max completed
    completed_min completed_max admitted_banks fallback rollback"""
_C_MORE = "host_calls host_ops host_split_ops strategy_switches required_unsupported"
_TAIL = "prepare_error finish_error h2d_banks h2d_bytes"
_GROUPED = {
    "B": f"{_B_HEAD} {_TAIL}",
    "C": f"{_B_HEAD} {_C_MORE} {_TAIL}",
    "E": f"{_B_HEAD} {_C_MORE} {_TAIL} vacant_fills replacement_fills populated_slots slot_capacity reset_clock",
}
_PHASE = """ops staged_ops split_staged_ops overflow_ops unique_avg unique_max l1_hits l1_misses l1_evictions h2d_copies
    h2d_mib prefetch_hits prefetch_misses prefetch_used prefetch_h2d_mib"""
_PATHS = "prefill_grouped prefill_staged decode_grouped decode_staged direct captures replays cache_hits cache_misses"
_PREFETCH = "calls proposed_bytes copied_bytes used_bytes wrong_bytes late_bytes dropped_bytes"


def unpacked(path):
    return lzma.decompress(path.read_bytes()).decode()


def _line(head, keys, values):
    return " ".join([head, *(f"{key}={value}" for key, value in (dict.fromkeys(keys.split(), 0) | values).items())])


def model(slots=32, top_k=8, sequences=1):
    return (
        f"I print_info: n_expert_used         = {top_k}\nI llama_context: n_seq_max     = {sequences}\n"
        f"I load_tensors: CUDA_MoE_Cache_Pool[blk.0.ffn_up_exps.weight   ] =    6.75 MiB  ({slots} slots x 0.84 MiB)"
    )


def timing(tokens=101, rate=50.0, task=0):
    return (
        f"I slot print_timing: id  0 | task {task} |        eval time = {1e3 * tokens / rate:10.2f} ms / {tokens:5}"
        f" tokens ({1e3 / rate:8.2f} ms per token, {rate:8.2f} tokens per second)"
    )


def summary(caches=72, hits=0, misses=0):
    return f"I moe-cache: {caches} caches  hits={hits}  misses={misses}  evictions=0  hit-rate=0.00%"


def grouped(generation="C", calls=0, **values):
    ran = {"covered": 24, "calls": calls, "ready": calls, "completed": calls, "admitted_banks": 3 * calls}
    return _line("moe-grouped-decode:", _GROUPED[generation], {"registered": 24} | (ran if calls else {}) | values)


def phase(name, **values):
    return _line(f"moe-cache-phase: phase={name}", _PHASE, values)


def paths(**values):
    return _line("moe-grouped-paths:", _PATHS, values)


def prefetch(**values):
    return _line("moe-grouped-prefetch:", _PREFETCH, values)


def owner(device, grouped=0, legacy=0):
    counts = f"decode_grouped={grouped} decode_legacy={legacy} ready={grouped} submitted={grouped} completed={grouped}"
    return f"I moe-grouped-owner: device={device} physical={device} pci=0000:2b:00.0 {counts} prepare_error=0"


def plan(outcome, reason, rows=None):
    """Generation D's line, or with `rows` generation E's."""
    line = f"I moe-grouped-plan: owner=0x55d0 device=0 semantic_group=3 domain=0 outcome={outcome} reason={reason}"
    return line if rows is None else f"{line} prefill=0 readers=3 rows={rows} graph_rows={rows} row_semantics=1"


def router(text):
    return f"moe-early-router: {text}"


def read(*lines, files=None, **more):
    """`files` maps names to texts, for a capture of several; `more` are further frames."""
    texts = files or {"server.log": "\n".join(lines) + "\n"}
    return Frames(other_frames([read_log(iter([text]), name) for name, text in texts.items()]) | more)


class Judged:
    def __init__(self, frames):
        found = conclusions(frames)
        self.verdicts = found.verdicts
        self.cache, self.grouped, self.router = found.verdicts
        self.states = tuple(verdict.state for verdict in found.verdicts)
        self.findings = {finding.code: finding for finding in found.findings}
        self.warnings = {warning.code: warning for warning in found.warnings}


def judge(*lines, env=None, **more):
    if env:
        rows = [(name, value, "option") for name, value in env.items()]
        more["settings"] = pl.DataFrame(rows, schema=SCHEMAS["settings"], orient="row")
    return Judged(read(*lines, **more))


def proven(verdict):
    return {found.code: found.basis for found in verdict.blockers if found.basis != "suspected" and not found.expected}


def suspected(verdict):
    return {found.code for found in verdict.blockers if found.basis == "suspected"}


def gates(verdict):
    return {gate.name: gate.status for gate in verdict.gates}
