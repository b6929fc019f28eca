"""The speed and memory of `explain`, beside nsys and awk in the same run. Prints the table of docs/performance.md.

python benchmarks/explain_speed.py CAPTURES WORK_FOLDER [--only ordinary traces logs scaling help]

CAPTURES holds the `long` and `long-eager-nvtx` captures. WORK_FOLDER gets 4 GB of inputs, which are reused.
"""

import argparse
import shutil
import sys
from pathlib import Path

import large_inputs
from measuring import MOETRACE, medians, print_row, run_once

from moetrace.parsers.nsys.program import find_nsys

EXPLAIN = (*MOETRACE, "explain")
AWK_COUNT = '/dflash-mmid/ { n[$EVENT " " $(NF - LAST)]++ } END { for (k in n) print k, n[k] }'


def trace(captures: Path, work: Path, name: str) -> Path:
    return large_inputs.decompressed(captures / name / "trace.sqlite.xz", work / f"{name}.sqlite")


def traces(captures: Path, work: Path, repeats: int) -> None:
    nsys = find_nsys() or sys.exit("nsys was not found; set MOETRACE_NSYS")
    replayed, eager, export = trace(captures, work, "long"), trace(captures, work, "long-eager-nvtx"), work / "export"
    shutil.rmtree(export, ignore_errors=True)
    run_once((*MOETRACE, "export", eager, "--out", export))
    commands = {
        "replayed": (*EXPLAIN, replayed),
        "cuda_gpu_kern_sum": (nsys, "stats", "-q", "-r", "cuda_gpu_kern_sum", replayed),
        "eager": (*EXPLAIN, eager),
        "export": (*EXPLAIN, export),
        "nvtx_kern_sum": (nsys, "stats", "-q", "-r", "nvtx_kern_sum", eager),
    }
    costs = medians(commands, repeats)
    print_row("`long` trace", costs["replayed"], "`cuda_gpu_kern_sum`", costs["cuda_gpu_kern_sum"])
    print_row("`long-eager-nvtx` trace", costs["eager"], "`nvtx_kern_sum`", costs["nvtx_kern_sum"])
    print_row("its export", costs["export"], "`nvtx_kern_sum`", costs["nvtx_kern_sum"])


def logs(captures: Path, work: Path, repeats: int) -> None:
    log = large_inputs.read_log(captures / "long-eager-nvtx")
    cases = (
        ("its log 250 times", large_inputs.repeated_log(log, 250, work / "250.log"), 2, 0),
        (
            "the same, every line different",
            large_inputs.stamped_log(log, 250, work / "stamped.log"),
            4,
            1,
        ),
    )
    for case, path, event, last in cases:
        awk = ("awk", "-v", f"EVENT={event}", "-v", f"LAST={last}", AWK_COUNT, path)
        costs = medians({"ours": (*EXPLAIN, path), "awk": awk}, repeats)
        print_row(case, costs["ours"], "awk", costs["awk"])


def scaling(captures: Path, work: Path, repeats: int) -> None:
    eager, log = trace(captures, work, "long-eager-nvtx"), large_inputs.read_log(captures / "long-eager-nvtx")
    banner, tag, telemetry = log.partition(b"[dflash-mmid]")
    for case, lines in (("matching", tag + telemetry), ("not matching", tag + telemetry.replace(b"q6_K", b"q5_K"))):
        commands = {}
        for times in (1, 10):
            path = work / f"{case} {times}.log"
            path.write_bytes(banner + lines * times)
            commands[str(times)] = (*EXPLAIN, large_inputs.repeated_trace(eager, times, work / f"{times}.sqlite"), path)
        costs = medians(commands, repeats)
        peer = f"a tenth ({costs['1'].peak_mb:,.0f} MB)"
        print_row(f"3.8 M kernels, log {case}", costs["10"], peer, costs["1"])


def ordinary(_captures: Path, _work: Path, repeats: int) -> None:
    log = Path(__file__).parents[1] / "app/examples/host-experts/stderr.log.xz"
    costs = medians({"ours": (*EXPLAIN, log), "polars": (sys.executable, "-c", "import polars")}, repeats)
    print_row("A server's log (20 KB)", costs["ours"], "importing polars", costs["polars"])


def help_text(_captures: Path, _work: Path, repeats: int) -> None:
    costs = medians({"help": (*MOETRACE, "--help"), "python": (sys.executable, "-c", "")}, repeats)
    print_row("`--help`", costs["help"], "Python alone", costs["python"])


CASES = {"ordinary": ordinary, "traces": traces, "logs": logs, "scaling": scaling, "help": help_text}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captures", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    print("| Input | Time | Memory | Peer | Ratio |\n|---|---|---|---|---|")
    for name in args.only:
        CASES[name](args.captures, args.work, args.repeats)


if __name__ == "__main__":
    main()
