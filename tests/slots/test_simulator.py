"""The policies against slot-by-slot versions written from their definitions, and the command."""

import gzip
import json
import random
import re
from functools import cache
from itertools import combinations

import polars as pl
import pytest

from moetrace.api.slots import simulate_slots
from moetrace.rules.errors import MoetraceError


def trace(*layers):
    """Each layer is a list of steps, and each step a list of experts."""
    rows = [(s, layer, e) for layer, steps in enumerate(layers) for s, step in enumerate(steps) for e in step]
    return pl.DataFrame(rows, schema=["step", "layer", "expert"], orient="row")


def random_steps(seed, steps, experts, rows=(1,), top_k=3):
    draw = random.Random(seed)
    favoured = [expert for expert in range(experts) for _ in range(experts // (expert + 1))]

    def token():
        return list(dict.fromkeys(draw.sample(favoured, len(favoured))))[:top_k]

    return [[expert for _ in range(draw.choice(rows)) for expert in token()] for _ in range(steps)]


def plain_lru(steps, slots):
    held, hits = [], 0
    for step in (list(dict.fromkeys(step)) for step in steps if len(set(step)) <= slots):
        for expert in step:
            hits += expert in held
            held = [*(other for other in held if other != expert), expert][-slots:]
    return hits


def plain_lfu(steps, slots, half_life=16, frequency=True):
    occupant, stamp, counted = [None] * slots, [0] * slots, {}
    hits = clock = 0

    def count(expert):
        value, since = counted.get(expert, (0, 0))
        return value >> (epoch - since) if frequency else 0

    for number, step in enumerate(step for step in steps if len(step) <= slots):
        epoch, wanted = number // half_life, list(dict.fromkeys(step))
        hits += sum(expert in occupant for expert in wanted)
        for expert in [expert for expert in wanted if expert not in occupant]:
            free = (slot for slot in range(slots) if occupant[slot] not in wanted)
            occupant[min(free, key=lambda slot: (count(occupant[slot]), stamp[slot], slot))] = expert
        for expert in wanted:
            clock += 1
            counted[expert], stamp[occupant.index(expert)] = (count(expert) + 1, epoch), clock
    return hits


def best_possible(steps, slots):
    @cache
    def most_hits(number, held):
        if number == len(steps):
            return 0
        wanted = frozenset(steps[number])
        kept = combinations(held - wanted, min(slots - len(wanted), len(held - wanted)))
        return len(held & wanted) + max(most_hits(number + 1, wanted | set(others)) for others in kept)

    return most_hits(0, frozenset())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("policy", "plain"),
    [
        ("lru", plain_lru),
        ("lfu", lambda steps, slots: plain_lfu(steps, slots, half_life=5)),
        ("protected-lru", lambda steps, slots: plain_lfu(steps, slots, frequency=False)),
    ],
)
def test_hits_equal_the_plain_version(seed, policy, plain):
    layers = [random_steps(10 * seed + layer, 150 - 40 * layer, 20, rows=(1, 1, 2, 3)) for layer in range(3)]
    sizes = [2, 3, 5, 6, 9, 14, 30]
    result = simulate_slots(trace(*layers), slots=sizes, policies=[policy], half_life=5)
    assert result["hits"].to_list() == [sum(plain(steps, slots) for steps in layers) for slots in sizes]


@pytest.mark.parametrize("seed", range(4))
def test_no_choice_of_evictions_beats_the_optimum(seed):
    steps = random_steps(seed, 25, 7, top_k=2)
    result = simulate_slots(trace(steps), slots=[2, 3, 4], policies=["optimal"])
    assert result["hits"].to_list() == [best_possible(steps, slots) for slots in (2, 3, 4)]


def test_an_early_miss_evicts_what_the_step_needs_later():
    result = simulate_slots(trace([[1, 2], [3, 1]]), slots=[2])
    assert result["policy", "hits"].rows() == [("lru", 0), ("lfu", 1), ("optimal", 1)]


def test_bytes_go_by_layer():
    routes = trace([[1], [1]], [[1], [2]]).with_columns(bytes=pl.col("layer") * 90 + 10)
    row = simulate_slots(routes, slots=[3], policies=["lru"]).row(0, named=True)
    assert (row["gpu_bytes"], row["upload_bytes"], row["upload_bytes_per_step"]) == (330, 210, 105)


def test_a_cold_start_forgets_between_requests():
    routes = trace([[1]] * 4).with_columns(request=pl.col("step") // 2)
    hits = [simulate_slots(routes, slots=[1], cold_start=cold)["hits"].to_list() for cold in (False, True)]
    assert hits == [[3] * 3, [2] * 3]
    with pytest.raises(MoetraceError, match="request column"):
        simulate_slots(trace([[1]]), cold_start=True)


CSV = "step,layer,expert\n" + "".join(f"{step},0,{expert}\n" for step in range(20) for expert in (7, step % 3))


@pytest.fixture
def slots(cli, tmp_path):
    def run(content, *options):
        path = tmp_path / "routing"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("slots", path, *options)

    return run


def test_the_answer_comes_first(slots):
    assert slots(CSV, "--slots", "1,2,4", "--policy", "lru", "--expert-mib", "2").out == (
        "Fewest slots tried that reach a hit rate of 90%: lru 4\n"
        "\n"
        "       GPU         lru    upload\n"
        "slots  MiB    hit rate  MiB/step\n"
        "    1  2.0       *0.0%       4.0\n"
        "    2  4.0       47.5%       2.1\n"
        "    4  8.0       90.0%       0.4\n"
        "\n"
        "* Overflow: steps that need more slots than this bypass the cache.\n"
    )


@pytest.mark.parametrize(
    "content",
    [
        CSV.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace(",", "\t").encode("utf-16"),
        gzip.compress(CSV.encode()),
        f"```csv\n{CSV}```\n",
        "# " + re.sub(r"\d+", lambda number: f"{int(number[0]):.18e}", CSV).replace(",", " "),
        "Routing of run 3\n\n" + CSV.upper() + ",,\n\n",
        CSV.replace("expert", '"Expert ID"').replace(",7\n", ", 7.0\n"),
        CSV.replace("\n10,", "\nstep,layer,expert\n10,", 1),
    ],
)
def test_files_as_people_save_them(slots, content):
    assert json.loads(slots(content, "--json").out) == json.loads(slots(CSV, "--json").out)


def test_parquet_with_a_list_of_experts(slots, tmp_path):
    pl.read_csv(CSV.encode()).group_by("step", "layer", maintain_order=True).agg("expert").write_parquet(tmp_path / "p")
    content = (tmp_path / "p").read_bytes()
    assert slots(content).out == slots(CSV).out
    assert "cut short" in slots(content[:-20]).err


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("a,b\n1,2\n", (), "no header names"),
        ("step,layer,expert\n", (), "no decode routes"),
        (CSV + "20,0,-1\n", (), 'line 42: expert is "-1"'),
        (CSV + "1.000,0,1\n", (), 'line 42: step is "1.000"'),
        (CSV + "2.05e1,0,1\n", (), 'line 42: step is "2.05e1"'),
        (CSV + "20,0", (), "line 42: expert is empty"),
        (CSV + "20,0,1,2\n", (), "more cells than the header"),
        (CSV, ("--slots", "0"), "slots must be from 1"),
        (CSV, ("--policy", "fifo"), "got fifo"),
        (CSV, ("--expert-mib", "nan"), "--expert-mib"),
    ],
)
def test_bad_input_is_named(slots, content, options, cause):
    outcome = slots(content, *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
