"""`moetrace slots`: how many slots does the expert cache need?"""

import argparse
import json
from typing import Any

from moetrace.render import tables
from moetrace.rules.expert_cache import DEFAULT_HALF_LIFE

Row = dict[str, Any]
_MIB = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("routing", metavar="ROUTING", help="CSV or Parquet with the columns step, layer and expert")
    add("--slots", type=integers, metavar="N,...", help="slots per layer to try (default: from top_k to all experts)")
    add(
        "--policy",
        default="lru,lfu,optimal",
        metavar="NAME,...",
        help="lru (legacy path), lfu (grouped path), protected-lru, optimal (default: %(default)s)",
    )
    add("--expert-mib", type=mebibytes, metavar="MIB", help="size of one expert: gate, up and down together")
    add("--target", type=percentage, default=0.9, metavar="PERCENT", help="the hit rate to reach (default: 90)")
    add(
        "--half-life",
        type=int,
        default=DEFAULT_HALF_LIFE,
        metavar="STEPS",
        help="steps after which lfu halves its counts (default: %(default)s)",
    )
    add("--cold-start", action="store_true", help="empty the cache at each new value of a request column")
    add("--json", action="store_true", help="print the rows as JSON")


# argparse puts a converter's name in its error message.
def integers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def mebibytes(text: str) -> int:
    return round(min(max(float(text), 0), 1e12) * _MIB)


def percentage(text: str) -> float:
    percent = float(text.removesuffix("%"))
    if not 1 <= percent <= 100:
        raise argparse.ArgumentTypeError("give a percentage from 1 to 100")
    return percent / 100


def run(args: argparse.Namespace) -> int:
    from moetrace import progress
    from moetrace.api.slots import simulate_slots

    progress.report(f"Replaying {args.routing}")
    with progress.shown():
        rows = simulate_slots(
            args.routing,
            slots=args.slots,
            policies=[name.strip().lower() for name in args.policy.split(",")],
            expert_bytes=args.expert_mib,
            half_life=args.half_life,
            cold_start=args.cold_start,
        ).to_dicts()
    policies = {row["policy"]: [other for other in rows if other["policy"] == row["policy"]] for row in rows}
    enough = {
        name: next((row["slots"] for row in curve if row["hit_rate"] >= args.target), None)
        for name, curve in policies.items()
    }
    if args.json:
        print(json.dumps({"schema": 1, "target_hit_rate": args.target, "slots_for_target": enough, "rows": rows}))
    else:
        print(_answer(enough, args.target), "", *_table(policies), *_notes(rows), sep="\n")
    return 0


def _answer(enough: dict[str, int | None], target: float) -> str:
    if not any(enough.values()):
        return f"No size tried reaches a hit rate of {100 * target:g}%. A first use always misses."
    sizes = ", ".join(f"{name} {slots or 'none'}" for name, slots in enough.items())
    return f"Fewest slots tried that reach a hit rate of {100 * target:g}%: {sizes}"


def _table(policies: dict[str, list[Row]]) -> list[str]:
    first = next(iter(policies.values()))
    sized = first[0]["gpu_bytes"] is not None
    columns = [["", "slots", *(str(row["slots"]) for row in first)]]
    if sized:
        columns.append(["GPU", "MiB", *(f"{row['gpu_bytes'] / _MIB:,.1f}" for row in first)])
    for name, curve in policies.items():
        rates = (("*" if row["overflows"] else "") + f"{row['hit_rate']:.1%}" for row in curve)
        uploads = (row["upload_bytes_per_step"] / _MIB if sized else row["misses_per_step"] for row in curve)
        columns.append([name, "  hit rate", *rates])
        columns.append(["upload", "MiB/step" if sized else "experts/step", *(f"{upload:,.1f}" for upload in uploads)])
    return tables.lines([tables.padded(column, right=True) for column in columns])


def _notes(rows: list[Row]) -> list[str]:
    notes = []
    if any(row["overflows"] for row in rows):
        notes.append("* Overflow: steps that need more slots than this bypass the cache.")
    if rows[0]["gpu_bytes"] is None:
        notes.append("For GPU memory and upload bytes, give --expert-mib or add a bytes column.")
    return ["", *notes] if notes else []
