"""What the probe costs a generated token: probe_cost.py [--pairs N] [--instructions] -- llama-bench -m MODEL -n 256

Each round runs the command plain, with the probe and with routing, in a new order. A busy machine gives no usable
times; there, --instructions counts the instructions with valgrind, which leaves out the kernel's share of the writes.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from moetrace.recording.probing import probed

ARMS = ("plain", "probe", "routing")
COUNTER = ("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null")
TOKENS = (16, 80)


def run(command: list[str], arm: str) -> subprocess.CompletedProcess[str]:
    with TemporaryDirectory() as folder:
        environment = dict(os.environ)
        if arm != "plain":
            environment = probed(command, environment, Path(folder), routing=arm == "routing")
        done = subprocess.run([*command, "-p", "0"], env=environment, capture_output=True, text=True, check=True)
        if not all(file.stat().st_size for file in Path(folder).iterdir()):
            raise SystemExit("the probe did not work in this program")
    return done


def seconds(command: list[str], arm: str) -> float:
    (test,) = json.loads(run([*command, "-o", "json"], arm).stdout)
    return statistics.median(test["samples_ns"]) / test["n_gen"] / 1e9


def instructions(command: list[str], arm: str) -> float:
    """The difference between two lengths, so that loading does not count."""
    reports = (run([*COUNTER, *command, "-r", "1", "-n", str(tokens)], arm).stderr for tokens in TOKENS)
    short, long = (int(re.findall(r"I +refs: +([\d,]+)", report)[-1].replace(",", "")) for report in reports)
    return (long - short) / (TOKENS[1] - TOKENS[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("--instructions", action="store_true")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    measure = instructions if args.instructions else seconds
    rounds = []
    for _ in range(args.pairs):
        rounds.append({arm: measure(args.command, arm) for arm in random.sample(ARMS, len(ARMS))})
        print(f"{measure.__name__} a token:", *(f"{arm} {rounds[-1][arm]:.6g}" for arm in ARMS), flush=True)
    for arm, target in (("probe", 1), ("routing", 3)):
        added = [100 * (costs[arm] / costs["plain"] - 1) for costs in rounds]
        error = f" +- {statistics.stdev(added) / len(added) ** 0.5:.2f} (standard error)" if len(added) > 1 else ""
        print(
            f"{arm}: {statistics.mean(added):+.2f}%{error}, median {statistics.median(added):+.2f}%; target {target}%"
        )


if __name__ == "__main__":
    main()
