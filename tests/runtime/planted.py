"""Runs of `moetrace run` that each plant a known cause, and what is true of each.

On a GPU with nsys, `python tests/runtime/planted.py` records them all anew into planted.tar.xz.
"""

import os
import shlex
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from moetrace.rules.environment import affects_dispatch

ARCHIVE = Path(__file__).with_name("planted.tar.xz")


@dataclass(frozen=True)
class Planted:
    """`verdicts` gives for a feature its state, then every blocker code that is true of the run."""

    command: str  # variables, then options of `run --preset tiny`
    verdicts: dict[str, str] = field(default_factory=dict)


def dispatch(command, grouped, cuda_graph="engaged warmup"):
    return Planted(f"--steps 6 --widths 4 {command}", {"grouped": grouped, "cuda_graph": cuda_graph})


def cache(command, grouped_decode, early_router):
    common = "--layers 3 --prompt 32 --steps 8 --slots 12 --routing skewed --save-routing routing.csv"
    return Planted(f"{common} {command}", {"grouped_decode": grouped_decode, "early_router": early_router})


DISPATCH = {
    "healthy": dispatch("", "engaged"),
    "unfused": dispatch("GGML_CUDA_DISABLE_FUSION=1", "engaged"),
    "json-lines": dispatch("DFLASH_MMID_GROUPED=0 --telemetry-file telemetry.jsonl", "dormant flag_off"),
    "flag-off": dispatch("DFLASH_MMID_GROUPED=0", "dormant flag_off"),
    "flag-hides-type": dispatch("DFLASH_MMID_GROUPED=true --types q4_K,iq4_nl", "dormant flag_off unsupported_type"),
    "type-without-kernel": dispatch("--types q4_K,iq4_nl", "partial unsupported_type"),
    "type-masked": dispatch("DFLASH_MMID_GROUPED_TYPES=1 --types q6_K", "dormant unsupported_type"),
    "too-many-pairs": dispatch("--top-k 20 --widths 16", "dormant pairs_gt_256"),
    "single-token": dispatch("--widths 1", "dormant single_token"),
    "too-wide": dispatch("--widths 24", "dormant too_wide"),
    "above-ceiling": dispatch(
        "DFLASH_MMID_GROUPED=0 DFLASH_CUDA_MMVQ_MOE_KERNEL=0 --widths 12", "dormant above_mmvq_ceiling flag_off"
    ),
    "float-layer": dispatch("--types f16,q4_K", "partial float_experts", "dormant ineligible_node"),
    "forced-variant": dispatch("--variant moe", "dormant forced"),
    "forced-mmq": dispatch("--path mmq", "dormant forced"),
    "forced-fallback": dispatch("--path sync_fallback", "dormant forced", "dormant ineligible_node"),
    "graphs-disabled": dispatch("GGML_CUDA_DISABLE_GRAPHS=0", "engaged", "dormant disabled_by_env"),
    "widths-alternate": dispatch("--widths 4,2 --steps 1 --rounds 6", "engaged", "dormant never_stable"),
    "widths-change-often": dispatch("--widths 4,2 --steps 3 --rounds 4", "engaged", "partial recaptured warmup"),
}

_ROUTER = "GGML_CUDA_MOE_EARLY_ROUTER=1"
CACHE = {
    "router-engaged": cache(f"{_ROUTER} --steps 40 --rounds 2", "engaged", "engaged"),
    "router-off": cache("GGML_CUDA_MOE_FREQUENCY=0 --steps 40 --widths 2", "engaged", "dormant router_off"),
    "slots-below-top-k": cache(f"{_ROUTER} --slots 2", "dormant too_few_slots", "dormant too_few_slots"),
    "slots-below-routes": cache(f"{_ROUTER} --widths 4 --steps 20", "dormant too_few_slots", "dormant too_few_slots"),
    "prefill-only": cache(f"{_ROUTER} --steps 0", "dormant prefill_only", "dormant prefill_only"),
    "unflagged-decode": cache(
        f"{_ROUTER} --flagged-only --steps 20", "dormant unflagged_decode", "dormant unflagged_decode"
    ),
    "flagged-speculation": cache(f"{_ROUTER} --flagged-only --draft 2", "engaged", "engaged"),
    "host-staged": cache(f"{_ROUTER} --draft 3", "partial too_few_slots", "dormant too_few_slots"),
    "required-unsupported": cache(
        f"{_ROUTER} GGML_CUDA_NO_PINNED=1 --draft 2",
        "dormant required_unsupported materialization",
        "dormant required_unsupported materialization",
    ),
    "no-captured-graph": cache(f"{_ROUTER} GGML_CUDA_DISABLE_GRAPHS=1", "engaged", "dormant no_captured_graph"),
}

# A float layer keeps every step eager, so each variant is also run without one: eager, captured and replayed.
VARIANT_SWITCHES = {
    "grouped": "",
    "moe": "DFLASH_MMID_GROUPED=0",
    "tokenwise": "DFLASH_MMID_GROUPED=0 DFLASH_CUDA_MMVQ_MOE_TOKENWISE=1",
    "generic": "DFLASH_MMID_GROUPED=0 DFLASH_CUDA_MMVQ_MOE_KERNEL=0",
}
VARIANTS = {
    f"{variant}-{kind}": Planted(f"{switches} --widths 1,2,8 {options}")
    for variant, switches in VARIANT_SWITCHES.items()
    for kind, options in (
        ("eager", "--layers 3 --types f16,q4_K,q6_K --steps 1"),
        ("graphs", "--types q4_K,q6_K --steps 3"),
    )
}
ALL = DISPATCH | CACHE | VARIANTS


def record(root, name):
    words = shlex.split(ALL[name].command)
    environment = {key: value for key, value in os.environ.items() if not affects_dispatch(key)}
    environment |= dict(word.split("=") for word in words if "=" in word)
    moetrace = [sys.executable, "-m", "moetrace"]
    run = [*moetrace, "run", "--preset", "tiny", "--json", *(word for word in words if "=" not in word)]
    (root / name).mkdir()
    done = subprocess.run(
        [*moetrace, "record", "--out", ".", "--", *run], cwd=root / name, env=environment, capture_output=True
    )
    whole = done.returncode == 0 and (root / name / "trace.sqlite").exists()
    print(name, "recorded" if whole else f"FAILED\n{done.stderr.decode(errors='replace')[-1500:]}", flush=True)
    return whole


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(archive=ARCHIVE):
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(max(os.cpu_count() // 2, 1)) as pool:
        whole = list(pool.map(partial(record, Path(scratch)), ALL))
        with tarfile.open(archive, "w:xz") as tar:
            for name in ALL:
                tar.add(Path(scratch, name), name, filter=anonymous)
    return 0 if all(whole) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
