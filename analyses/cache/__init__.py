"""The expert cache, grouped decode and the early router: verdicts on a capture."""

from moetrace.analyses.cache import built_in, early_router, failures, findings, grouped_decode, overlap, residency
from moetrace.analyses.cache.across_runs import merged
from moetrace.analyses.cache.runs import summarise
from moetrace.analyses.cache.silence import alike, without_a_cache
from moetrace.analyses.cache.situation import Situation, read_situations
from moetrace.analyses.frames import Frames
from moetrace.analyses.run import read_run
from moetrace.analyses.verdicts import Conclusions, Verdict

__all__ = ["conclusions"]


def conclusions(frames: Frames) -> Conclusions:
    """Always has the three verdicts. They have no gates when nothing in the capture points to a cache."""
    runs = summarise(frames)
    situations = read_situations(frames, runs)
    warned = Conclusions(warnings=failures.notices(frames, runs))
    process, of_a_fork = read_run(frames), any(situation.has_cache_lines for situation in situations)
    own = process.moe_cache
    if (of_a_fork or own) and process.mixed:
        return warned + Conclusions(alike("unknown", "The lines of several servers are mixed."))
    if not of_a_fork and (own or process.options.moe_cache_mib):
        return warned + built_in.conclusions(process, own)
    numbers = [run.number + 1 for run in runs]
    by_feature = zip(*map(_verdicts, situations), strict=True)
    verdicts = tuple(merged(dict(zip(numbers, by_run, strict=True))) for by_run in by_feature)
    found = list(findings.findings(frames, situations))
    if any(situation.traced_uploads or situation.slots or situation.has_cache_lines for situation in situations):
        found += overlap.findings(frames)
    return warned + Conclusions(verdicts, findings=tuple(found))


def _verdicts(situation: Situation) -> tuple[Verdict, ...]:
    if settled := without_a_cache(situation):
        return settled
    cache = residency.verdict(situation)
    grouped = grouped_decode.verdict(situation, cache)
    return cache, grouped, early_router.verdict(situation, grouped)
