"""How far `whatif` is off: on sweeps with rows left out, from one log to another, and for memory.

python benchmarks/prediction_errors.py DATA [--rows]

DATA holds captures/host-experts and cases/placement. `--rows` prints every prediction.
"""

import argparse
import lzma
import re
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import polars as pl

import moetrace
from moetrace.analyses.frames import replaced
from moetrace.analyses.prediction import Predictor
from moetrace.analyses.prediction.baselines import Test
from moetrace.analyses.prediction.costs.work import Work
from moetrace.analyses.prediction.memory import memory_of
from moetrace.analyses.sweeps.measurements import measurements
from moetrace.analyses.sweeps.spelling import FLAGS
from moetrace.parsers.gguf_header import read_header
from moetrace.rules.flags import Options, read_flags

OWN, PUBLIC = "captures/host-experts", "cases/placement"
FILE_BYTES = {"qwen": 4714122816, "oss": 3905012768, "shared": 3306608608}
PINNED = "--load-mode none"
# From a run, with these flags, to the run that had them.
PAIRS = (
    (f"{OWN}/cpu-experts", PINNED, f"{OWN}/cpu-experts-pinned"),
    (f"{OWN}/cpu-experts", f"{PINNED} -ub 2048", f"{OWN}/cpu-experts-ub2048"),
    (f"{OWN}/cpu-experts", "--no-op-offload", f"{OWN}/no-op-offload"),
    (f"{OWN}/cpu-experts", "--cpu-moe", f"{OWN}/quiet"),
    (f"{OWN}/cpu-experts", "--n-cpu-moe 0", f"{OWN}/stock-gpu"),
    (f"{OWN}/cpu-experts", "--n-cpu-moe 0 -ngl 6", f"{OWN}/partial-ngl"),
    (f"{OWN}/cpu-experts-pinned", "-ub 2048", f"{OWN}/cpu-experts-ub2048"),
    (f"{OWN}/cpu-experts-pinned", "--load-mode mmap", f"{OWN}/cpu-experts"),
    (f"{OWN}/cpu-experts-ub2048", "-ub 512", f"{OWN}/cpu-experts-pinned"),
    (f"{OWN}/no-op-offload", f"--op-offload {PINNED}", f"{OWN}/cpu-experts-pinned"),
    (f"{OWN}/partial-ngl", "-ngl 99 --n-cpu-moe 8", f"{OWN}/cpu-experts"),
    (f"{OWN}/fit", "--n-cpu-moe 8", f"{OWN}/cpu-experts"),
    (f"{OWN}/ik-cpu-experts", "--n-cpu-moe 0", f"{OWN}/ik-gpu"),
    (f"{OWN}/ik-cpu-experts", "-rtr", f"{OWN}/ik-repacked"),
    (f"{OWN}/ik-repacked", "-rtr 0", f"{OWN}/ik-cpu-experts"),
    (f"{PUBLIC}/ik-dsr1-ub2048.log", "-b 4096 -ub 4096", f"{PUBLIC}/ik-dsr1-ub4096.log"),
    (f"{PUBLIC}/ik-dsr1-ub4096.log", "-ub 2048", f"{PUBLIC}/ik-dsr1-ub2048.log"),
    (f"{PUBLIC}/ik-qwen235-partial-ngl-pinned-fail.log", "-ngl 100 -ctv q8_0", f"{PUBLIC}/ik-qwen235-vram-unused.log"),
    (
        f"{PUBLIC}/ik-qwen235-vram-unused.log",
        r"-ot blk\.([0-9]|1[015-8]|2[0-7])\.ffn=CUDA0,exps=CPU",
        f"{PUBLIC}/ik-qwen235-vram-filled.log",
    ),
    (f"{PUBLIC}/ik-qwen235-vram-filled.log", "-ot exps=CPU", f"{PUBLIC}/ik-qwen235-vram-unused.log"),
)


class Case(NamedTuple):
    name: str
    true: float
    tps: float | None
    low: float | None
    high: float | None


def left_out(path, corners_only):
    """Each combination of settings in turn, or each row where the tests are the sweep; or all but the extremes."""
    capture = moetrace.load(path)
    rows = measurements(capture)
    varying = [name for name in FLAGS if len({row.settings.get(name) for row in rows}) > 1]
    by_width = len({row.test for row in rows}) > 3
    groups = defaultdict(list)
    for row in rows:
        groups[*(row.settings[name] for name in varying), *([row.tokens] if by_width else [])].append(row)
    ends = [(min(axis), max(axis)) for axis in zip(*groups, strict=True)]
    inner = [row for key, same in groups.items() for row in same if not all(map(tuple.__contains__, ends, key))]
    if len(groups) < 3 or (corners_only and by_width):
        return
    for gone in [inner] if corners_only else groups.values():
        kept = capture.benchmarks.filter(~pl.col("line").is_in([row.evidence.line for row in gone]))
        predictor = Predictor([replaced(capture, benchmarks=kept)])
        for row in gone:
            words = [word for name in varying for word in (FLAGS[name], str(row.settings[name]))]
            changes = read_flags(words).options
            pool, test = predictor.pool(changes), Test(row.test, (Work(row.phase, (row.tokens,), row.depth),))
            (speed,) = pool.speeds([(pool.base.config.changed(changes), test)])
            yield Case(f"{path.name} {' '.join(words)} {row.test}", row.tps, speed.tps, speed.low, speed.high)


def between_runs(data, with_trace):
    """The prediction is for the requests of the run that is predicted."""
    for source, flags, target in PAIRS:
        if with_trace and not (data / source).is_dir():
            continue
        pool = Predictor([moetrace.load(data / source if with_trace else log_of(data / source))]).pool(Options())
        config = pool.base.config.changed(read_flags(flags.split()).options)
        for result in Predictor([moetrace.load(log_of(data / target))]).baselines[0].results:
            (speed,) = pool.speeds([(config, result.test)])
            yield Case(f"{Path(source).name} {flags} {speed.test}", result.tps, speed.tps, speed.low, speed.high)


def memory_between_runs(data, headers):
    for source, flags, target in PAIRS:
        header = headers.get("qwen") if source.startswith(OWN) else None
        if headers and not header:
            continue
        base = Predictor([moetrace.load(log_of(data / source))], header).baselines[0]
        true = Predictor([moetrace.load(log_of(data / target))]).baselines[0]
        config = base.config.changed(read_flags(flags.split()).options)
        yield f"{Path(source).name} {flags}", memory_of(base, config), memory_of(true, true.config)


def memory_from_nothing(data, headers):
    """Each log's own configuration, with its buffer lines withheld."""
    for path in (*sorted((data / OWN).glob("*/stderr.log*")), *sorted((data / PUBLIC).glob("*.log"))):
        command = path.with_name("command.txt")
        header = headers[re.search(r"(\w+)\.gguf", command.read_text())[1]] if command.exists() else None
        true = Predictor([moetrace.load(path)], header).baselines[0]
        if true.gpus and not true.config.hidden:
            blind = replace(true, gpus=tuple(replace(gpu, **dict.fromkeys(PARTS)) for gpu in true.gpus))
            yield path.parent.name if header else path.name, memory_of(blind, true.config), memory_of(true, true.config)


PARTS = ("weights_mib", "context_mib", "compute_mib")


def log_of(path):
    return next(path.glob("stderr.log*")) if path.is_dir() else path


def sparse_headers(data, folder):
    for name, size in FILE_BYTES.items():
        with (folder / name).open("wb") as file:
            file.write(lzma.decompress((data / OWN / "models" / f"{name}.gguf.xz").read_bytes()))
            file.truncate(size)
    return {name: read_header(folder / name) for name in FILE_BYTES}


def report_speeds(title, cases, rows):
    given = [case for case in cases if case.tps]
    errors = sorted(abs(case.tps / case.true - 1) for case in given)
    inside = sum(case.low <= case.true <= case.high for case in given) / len(given)
    print(
        f"{title}: {len(given)} of {len(cases)} predicted; error median {median(errors):.1%}, worst {errors[-1]:.0%}, "
        f"{sum(error > 0.25 for error in errors)} over 25%; {inside:.0%} in range; "
        f"high / low median {median(case.high / case.low for case in given):.2f}"
    )
    for case in given:
        if rows or (title.startswith("Sweeps") and abs(case.tps / case.true - 1) > 0.25):
            mark = "" if case.low <= case.true <= case.high else " OUTSIDE"
            figures = f"{case.tps:.1f} ({case.low:.1f} to {case.high:.1f}) for {case.true:.1f}"
            print(f"  {case.name}: {figures}, {case.tps / case.true - 1:+.0%}{mark}")


def report_memory(title, cases, rows):
    print(f"{title}:")
    for part in PARTS:
        sizes = [(name, getattr(ours, part), getattr(true, part)) for name, ours, true in cases if not true.estimated]
        errors = {name: (ours - true, true) for name, ours, true in sizes if ours is not None and true}
        if errors:
            typical = median(abs(error) for error, _ in errors.values())
            worst = max(errors, key=lambda name: abs(errors[name][0]))
            print(
                f"  {part} of {len(errors)}: median error {typical:.0f} MiB, "
                f"worst {errors[worst][0]:+.0f} of {errors[worst][1]:.0f} ({worst})"
            )
        for name, (error, true) in errors.items() if rows else ():
            print(f"    {name}: {error:+.0f} of {true:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", action="store_true")
    parser.add_argument("--only", choices=("sweeps", "runs", "memory"))
    arguments = parser.parse_args()
    data, rows = arguments.data, arguments.rows
    if arguments.only in (None, "sweeps"):
        sweeps = [*sorted((data / OWN / "sweeps").glob("*.md")), *sorted((data / PUBLIC).glob("*-bench-*.md"))]
        for title, corners in (("Sweeps, one setting left out", False), ("Sweeps, from their corners", True)):
            report_speeds(title, [case for path in sweeps for case in left_out(path, corners)], rows)
    if arguments.only in (None, "runs"):
        report_speeds("From one log", list(between_runs(data, with_trace=False)), rows)
        report_speeds("From one log and its trace", list(between_runs(data, with_trace=True)), rows)
    if arguments.only in (None, "memory"):
        with tempfile.TemporaryDirectory() as folder:
            headers = sparse_headers(data, Path(folder))
        report_memory("Memory from another log", list(memory_between_runs(data, {})), rows)
        report_memory("Memory from another log and the header", list(memory_between_runs(data, headers)), rows)
        blind = list(memory_from_nothing(data, headers))
        report_memory("Memory from the header alone", [case for case in blind if ".log" not in case[0]], rows)
        report_memory(
            "Memory from a public log's model lines alone", [case for case in blind if ".log" in case[0]], rows
        )


if __name__ == "__main__":
    main()
