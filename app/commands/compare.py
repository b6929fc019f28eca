"""moetrace compare: tell whether a change helped."""

import argparse
import json
import sys
from pathlib import Path

from moetrace.render.page_file import check_page_path
from moetrace.rules.errors import MoetraceError
from moetrace.safe_text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE", help="a bench file, log, trace or folder; alone, a trial or ablation")
    parser.add_argument("variants", metavar="NEW", nargs="*", help="what to hold against BASE")
    parser.add_argument("--names", metavar="A,B,...", help="labels for BASE and each NEW (default: their file names)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write one self-contained page")
    parser.add_argument("--fail-on-regression", action="store_true", help="exit with status 1 if a row is slower")
    parser.add_argument(
        "--tolerance",
        metavar="PERCENT",
        type=_percent,
        help="with --fail-on-regression: how much longer a row may take (default: 0)",
    )


def _percent(text: str) -> float:
    try:
        if 0 <= (value := float(text.removesuffix("%"))) < float("inf"):
            return value / 100
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more")


def run(args: argparse.Namespace) -> int:
    from moetrace.api.comparison import compare
    from moetrace.commands.trial import report
    from moetrace.trial.folder import is_trial

    if is_trial(args.base) and not args.variants:
        if args.names or args.html or args.fail_on_regression:
            raise MoetraceError("of the options, a trial's folder takes only --json")
        report(Path(args.base), args.json)
        return 0
    if args.tolerance is not None and not args.fail_on_regression:
        raise MoetraceError("--tolerance needs --fail-on-regression")
    if [args.base, *args.variants].count("-") > 1:
        raise MoetraceError("only one input can be read from standard input")
    if args.html:
        check_page_path(args.html)
    comparison = compare(args.base, *args.variants, names=args.names.split(",") if args.names else None)
    if args.html:
        from moetrace.pages import comparison_page

        args.html.write_text(comparison_page(comparison), encoding="utf-8")
    print(json.dumps(comparison.to_dict(), indent=2) if args.json else comparison.markdown())
    if not args.fail_on_regression:
        return 0
    regressions = comparison.regressions(args.tolerance or 0).select("arm", "name", "speedup").rows()
    for arm, name, speedup in regressions:
        print(printable(f"moetrace: regression in {arm}: {name} takes {1 / speedup:.3f}x as long"), file=sys.stderr)
    judged = set(comparison.rows.drop_nulls("high")["arm"])
    if not regressions and (unjudged := [arm for arm in comparison.arms if arm not in judged]):
        raise MoetraceError(f"cannot rule out a regression in {unjudged[0]}: no row in common has two samples")
    return 1 if regressions else 0
