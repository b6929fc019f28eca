"""What `slots` concludes: the fewest slots, a fixed set, widths, and a VRAM budget."""

import json
from pathlib import Path

import polars as pl
import pytest

import moetrace
from moetrace.analyses.slots.routing import by_width, top_k
from moetrace.parsers.routing import tidy_routing

EXAMPLE = Path(__file__).parents[2] / "app" / "examples" / "routing.csv.xz"
MIB = 2**20


def routes(*layers, first_layer=0):
    rows = [(s, n, e) for n, steps in enumerate(layers, first_layer) for s, step in enumerate(steps) for e in step]
    return pl.DataFrame(rows, schema=["step", "layer", "expert"], orient="row")


@pytest.fixture
def slots(cli, tmp_path):
    def run(frame, *options):
        frame.write_parquet(tmp_path / "routing.parquet")
        return cli("slots", tmp_path, *options)

    return run


@pytest.mark.slow
def test_the_fewest_slots_are_exact(cli):
    found = json.loads(cli("slots", EXAMPLE, "--policy", "lru,fixed", "--json").out)["slots_for_target"]
    every = moetrace.simulate_slots(EXAMPLE, slots=range(1, 129), policies=["lru", "fixed"])
    assert found == dict(every.filter(pl.col("hit_rate") >= 0.9).group_by("policy").agg(pl.min("slots")).rows())
    assert found["lru"] == 74
    assert 74 in moetrace.simulate_slots(EXAMPLE, policies=["lru"], target=0.9)["slots"]


def test_a_fixed_set_is_never_tried_on_the_steps_that_chose_it():
    drifting, steady = routes([[0, 1]] * 4 + [[2, 3]] * 4), routes([[0, 1], [0, 2]] * 4)
    assert moetrace.simulate_slots(drifting, slots=[2, 4], policies=["fixed"])["hits"].to_list() == [0, 16]
    assert moetrace.simulate_slots(steady, slots=[1], policies=["fixed"])["hits", "overflows"].row(0) == (8, 0)
    assert moetrace.simulate_slots(drifting, slots=[1], policies=["fixed"], fixed_from=steady)["hits"].item() == 4
    with pytest.raises(moetrace.MoetraceError, match="different layers"):
        moetrace.simulate_slots(steady, policies=["fixed"], fixed_from=routes([[0]], [[0]]))


def test_layers_add_up_to_the_whole():
    trace = routes([[1], [1], [1]], [[1], [2], [3]])
    rows = moetrace.simulate_slots(trace, slots=[1, 2], policies=["lru", "lfu"], by_layer=True, expert_bytes=10)
    assert rows["policy", "slots", "layer", "hits", "upload_bytes"].rows()[:3] == [
        ("lru", 1, 0, 2, 10),
        ("lru", 1, 1, 0, 30),
        ("lru", 2, 0, 2, 10),
    ]


def test_a_step_of_several_tokens_is_taken_apart():
    trace = tidy_routing(routes([[0, 1, 0, 2], [0, 1, 0, 3]]), "test")
    assert top_k(trace) == 2
    assert by_width(trace).rows() == [(1, 2, 2), (2, 3, 3), (4, 4, 3.75)]


@pytest.mark.parametrize(
    ("link", "flags"), [("1", ["--n-cpu-moe", "2"]), ("40", ["--cpu-moe", "-lm", "none", "--moe-cache-mib", "4"])]
)
def test_a_budget_gives_the_flags_of_the_faster_plan(slots, link, flags):
    """Blocks 1 and 2 have four experts of 1 MiB. After its first step each uses the same two."""
    steps = [[2, 3]] + [[0, 1]] * 9
    options = ("--vram", "4", "--expert-mib", "1", "--link-gb-s", link)
    budget = json.loads(slots(routes(steps, steps, first_layer=1), *options, "--json").out)["budget"]
    assert budget["args"] == flags
    plans = {plan["plan"]: (plan["gpu_bytes"] / MIB, plan["bytes_per_token"] / MIB) for plan in budget["plans"]}
    assert (plans["layers"], plans["lfu"]) == ((4, 2), (4, 0.8))
    assert budget["plans"][0]["ms_per_token"] == pytest.approx(2 * MIB / 40e6)
    assert " ".join(flags) in slots(routes(steps, steps, first_layer=1), *options).out.splitlines()[0]


@pytest.mark.parametrize(("vram", "said"), [("100", "Every expert fits"), ("1", "could not hold"), ("0", "moe 1")])
def test_budgets_that_leave_no_choice(slots, vram, said):
    assert said in slots(routes([[0, 1], [2, 3]]), "--vram", vram, "--expert-mib", "1").out


def test_a_budget_needs_sizes_and_a_recording_needs_routing(slots, cli, tmp_path):
    assert "record --routing" in cli("slots", tmp_path).err
    assert "--expert-mib" in slots(routes([[0]]), "--vram", "10").err


@pytest.mark.slow
def test_a_trained_model(cli, shared):
    prose, code = (shared / "captures" / "routing" / f"granite-{kind}.csv.xz" for kind in ("prose", "code"))
    found = json.loads(cli("slots", prose, "--slots", "8", "--json").out)
    assert [round(row["distinct_experts"], 1) for row in found["widths"][1:5]] == [12.4, 17.9, 22.8, 26.7]
    rates = {row["policy"]: row["hit_rate"] for row in found["rows"]}
    assert rates["lru"] < rates["optimal"] < rates["fixed"] == pytest.approx(0.5, abs=0.01)
    foreign = moetrace.simulate_slots(prose, slots=[8, 16], policies=["fixed"], fixed_from=code)
    assert foreign["hit_rate"].round(2).to_list() == [0.31, 0.57]
