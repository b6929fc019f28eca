"""The title and the advice of each blocker of the grouped kernel. `rows` are the decisions that it blocks."""

from collections.abc import Callable

import polars as pl

from moetrace.analyses.dispatch.tallies import in_layers, values
from moetrace.analyses.run import Run
from moetrace.analyses.wording import listed
from moetrace.rules.cuda import grouped

Text = tuple[str, str]


def text(code: str, rows: pl.DataFrame, run: Run) -> Text:
    if code in _WRITERS:
        return _WRITERS[code](rows, run)
    return _FIXED.get(
        code, (f"The producer gave the reason {code}", "moetrace does not know it: see the fork's source.")
    )


def _flag_off(_: pl.DataFrame, run: Run) -> Text:
    turn_on = run.spelled("MMID_GROUPED", "1")
    setting = run.setting("MMID_GROUPED")
    if setting and setting[1] != "1":
        cause = f'{setting[0]} is "{setting[1]}", and only "1" turns it on. Set it to 1'
    elif run.device and run.device.is_amd:
        cause = f"On HIP it is off by default. Set {turn_on}"
    else:
        cause = f'Any value but "1" turns it off, also "true", and on HIP so does none. Set {turn_on}'
    return "Switched off", f"{cause}, restart, and measure: grouped is not always faster."


def _unsupported_type(rows: pl.DataFrame, run: Run) -> Text:
    supported = list(run.producer.backend.grouped_types)
    masked, lacking = rows.filter(pl.col("type").is_in(supported)), rows.filter(~pl.col("type").is_in(supported))
    titles, advice = [], []
    if lacking.height:
        verb = "have" if lacking["type"].n_unique() > 1 else "has"
        titles.append(f"{values(lacking, 'type')} {verb} no grouped kernel{in_layers(lacking)}")
        advice.append(f"Requantize those experts to {', '.join(supported[:4])} or {supported[4]}.")
    if masked.height:
        bits = run.producer.backend.grouped_types
        mask = run.producer.backend.grouped_mask
        for type_name in masked["type"].unique():
            mask |= bits[type_name]
        titles.append(f"the type mask leaves out {values(masked, 'type')}")
        advice.append(f"Set {run.spelled('MMID_GROUPED_TYPES', str(mask))}; it is read as a decimal number.")
    return listed(titles).replace("the type", "The type", not lacking.height), " ".join(advice)


def _above_ceiling(rows: pl.DataFrame, run: Run) -> Text:
    ceiling = f" of {found}" if (found := values(rows, "mmvq_max")) else ""
    title = f"Above the MMVQ ceiling{ceiling}: {values(rows, 'type')} at {values(rows, 'width', 'width')}"
    advice = "With grouped on, the ceiling of its types is 16 on Turing and later; other types need narrower batches."
    if not run.switches.moe_kernel and (setting := run.setting("CUDA_MMVQ_MOE_KERNEL")):
        advice += f" {setting[0]}=0 holds it at 8: unset it."
    elif 8 in rows["mmvq_max"] and run.device and run.device.cc >= 750:
        advice += f" On this GPU only {run.spelled('CUDA_MMVQ_MOE_KERNEL', '0')} gives a ceiling of 8: unset it."
    return title, advice


def _too_many_pairs(rows: pl.DataFrame, _: Run) -> Text:
    widest = grouped.MAX_PAIRS // max([1, *rows["top_k"].drop_nulls()])
    return f"More than {grouped.MAX_PAIRS} token-expert pairs", f"Batch at most {widest} tokens at this top_k."


_WRITERS: dict[str, Callable[[pl.DataFrame, Run], Text]] = {
    "flag_off": _flag_off,
    "unsupported_type": _unsupported_type,
    "above_mmvq_ceiling": _above_ceiling,
    "pairs_gt_256": _too_many_pairs,
    "float_experts": lambda rows, _: (
        f"{values(rows, 'type')} experts are not quantized{in_layers(rows)}",
        "Quantize them to q4_K, q5_K, q6_K, q4_0 or q8_0.",
    ),
    "too_wide": lambda rows, _: (
        f"Wider than {grouped.MAX_WIDTH} tokens: {values(rows, 'width', 'width')}",
        "Normal for prompts. For drafts and parallel sequences, keep a batch to 16 tokens.",
    ),
    "device_filtered": lambda _, run: (
        "Limited to another device",
        f"Unset {run.spelled('MMID_GROUPED_DEVICE')}, or name this device in it.",
    ),
}
_FIXED = {
    "single_token": (
        "One token at a time",
        "No setting groups a single token. It takes batches of 2 to 16: speculative decoding or parallel sequences.",
    ),
    "unsupported_arch": ("The GPU has no grouped kernel", "It needs NVIDIA Turing or later, RDNA3 or RDNA4."),
    "dispatch_rejected": ("The kernel refused this shape", "q5_0 is grouped in one shape only. Requantize to q5_K."),
    "forced": ("Another path was forced", "Run without forcing a path, a variant or the tuned policy."),
}
