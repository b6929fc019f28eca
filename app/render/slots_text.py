"""The answer of `moetrace slots` as text."""

from collections.abc import Iterator

import polars as pl

from moetrace.analyses.slots.answer import Answer
from moetrace.analyses.slots.budget import Plan
from moetrace.analyses.wording import counted, size
from moetrace.render import tables

_MIB = 1 << 20
_DRAFT_WIDTH = 4


def lines(answer: Answer, by_layer: bool, by_width: bool) -> list[str]:
    parts = [list(_budget(answer)), [_fewest(answer)], _sizes(answer.rows)]
    parts += [_layers(answer)] * by_layer + [_widths(answer)] * by_width
    parts.append([*_notes(answer), *(_hints(answer, by_layer, by_width) if answer.exact else ())])
    return [line for part in parts if part for line in ("", *part)][1:]


def _fewest(answer: Answer) -> str:
    target = f"a hit rate of {100 * answer.target:g}%"
    if not any(answer.enough.values()):
        return f"No size {'' if answer.exact else 'tried '}reaches {target}. A first use always misses."
    sizes = ", ".join(f"{name} {slots or 'none'}" for name, slots in answer.enough.items())
    if answer.exact:
        return f"Fewest slots that reach {target}, for layers of {counted(answer.n_experts, 'expert')}: {sizes}"
    return f"Fewest slots tried that reach {target}: {sizes}"


def _budget(answer: Answer) -> Iterator[str]:
    if answer.vram_bytes is None:
        return
    best, (layers, *others) = answer.best, answer.plans
    flags, vram = " ".join(best.args or ()), size(answer.vram_bytes / _MIB)
    if layers.bytes_per_token == 0:
        yield f"Every expert fits in {vram}, so no cache is needed: {flags}"
        return
    if best is layers:
        yield f"With {vram} for experts, keep whole layers on the GPU: {flags}"
    else:
        yield f"With {vram} for experts, use the cache of {best.program}: {flags}"
        yield f"On a build without it, keep whole layers on the GPU: {' '.join(layers.args or ())}"
    rows = [
        (
            _title(plan),
            f"{plan.gpu_bytes / _MIB:,.0f}",
            f"{plan.bytes_per_token / _MIB:,.1f} MiB",
            "read by the CPU" if plan.missed_by == "cpu" else "uploaded",
            f"{plan.ms_per_token:,.2f}",
            f"{' '.join(plan.args)} ({plan.program})" if plan.args else "no known program has this",
        )
        for plan in answer.plans
    ]
    yield ""
    yield from tables.aligned([("on the GPU", "MiB", "per token", "", "ms", "flags"), *rows], right=(1, 2, 4))
    cpu, link = answer.rates
    yield f"The times are of those bytes alone, at --cpu-gb-s {cpu:g} and --link-gb-s {link:g}. Give your own rates."
    caches = [plan.bytes_per_token for plan in others if plan.missed_by == "upload"]
    if caches:
        needed = cpu * min(caches) / layers.bytes_per_token
        yield f"A cache wins if uploads run above {needed:.1f} GB/s. From pageable memory they may not."
    else:
        yield "A cache of this size could not hold the experts of one token."


def _title(plan: Plan) -> str:
    if plan.gpu_layers is not None:
        return counted(plan.gpu_layers, "whole layer")
    return f"{counted(plan.slots or 0, 'slot')} in each layer, {plan.plan}"


def _sizes(rows: pl.DataFrame) -> list[str]:
    curves = rows.partition_by("policy")
    sized = not rows["gpu_bytes"].has_nulls()
    columns = [["", "slots", *map(str, curves[0]["slots"])]]
    if sized:
        columns.append(["GPU", "MiB", *(f"{held / _MIB:,.1f}" for held in curves[0]["gpu_bytes"])])
    for curve in curves:
        uploads = curve["upload_bytes_per_step"] / _MIB if sized else curve["misses_per_step"]
        columns.append([curve["policy"][0], "  hit rate", *_hit_rates(curve)])
        columns.append(["upload", "MiB/step" if sized else "experts/step", *(f"{upload:,.1f}" for upload in uploads)])
    return tables.lines([tables.padded(column, right=True) for column in columns])


def _hit_rates(rows: pl.DataFrame) -> list[str]:
    return [f"{'*' * bool(overflows)}{rate:.1%}" for rate, overflows in rows.select("hit_rate", "overflows").rows()]


def _layers(answer: Answer) -> list[str]:
    curves = answer.layers.partition_by("policy")
    columns = [["layer", *map(str, curves[0]["layer"])], *([own["policy"][0], *_hit_rates(own)] for own in curves)]
    table = tables.lines([tables.padded(column, right=True) for column in columns])
    return [f"Hit rates with {counted(answer.shown_slots, 'slot')}", *table]


def _widths(answer: Answer) -> list[str]:
    rows = ((str(width), f"{seen:.1f}", f"{uniform:.1f}") for width, seen, uniform in answer.widths.rows())
    table = tables.aligned([("tokens", "here", "if evenly used"), *rows], right=(0, 1, 2))
    return ["Distinct experts that consecutive tokens need in a layer", *table]


def _notes(answer: Answer) -> Iterator[str]:
    if answer.rows["overflows"].sum():
        yield "* Overflow: steps that need more slots than this bypass the cache."
    if "fixed" in answer.enough:
        source = "the other trace" if answer.fixed_elsewhere else "one half of the trace and tried on the other"
        yield f"fixed keeps the most used experts, chosen on {source}."
    if answer.rows["gpu_bytes"].has_nulls():
        yield "For GPU memory and upload bytes, give --expert-mib or add a bytes column."


def _hints(answer: Answer, by_layer: bool, by_width: bool) -> Iterator[str]:
    if "fixed" in answer.enough and not answer.fixed_elsewhere:
        yield "Another kind of text may favour other experts: try its set with --fixed-from."
    first = answer.layers.partition_by("policy")[0]
    if first.height > 1 and not by_layer:
        low, high = first.select(low=pl.min("hit_rate"), high=pl.max("hit_rate")).row(0)
        slots = counted(answer.shown_slots, "slot")
        yield f"With {slots}, {first['policy'][0]} hits from {low:.0%} to {high:.0%} by layer (--by-layer)."
    for width, seen, uniform in answer.widths.filter(width=_DRAFT_WIDTH).rows() if not by_width else ():
        yield f"{width} tokens in a row need {seen:.1f} experts a layer, and {uniform:.1f} if evenly used (--by-width)."
    if answer.vram_bytes is None:
        yield "To weigh a cache against keeping whole layers, and get the flags, give --vram MIB."
