import re
import sqlite3
from contextlib import closing

import pytest

import moetrace

OFF = (r"(fused_moe += )1", r"\g<1>0")
NO_REUSE = (r".*graph_reuse.*\n", "")
NO_SIZES = (r"\(size = .*?\) ", "")
OTHER_GATE = (r"(blk\.4\.ffn_gate_exps\.weight \(size = )108", r"\g<1>132")


def judged(*inputs):
    explanation = moetrace.explain(moetrace.load(*inputs))
    verdict = explanation["fused_moe"]
    codes = [found.code for found in verdict.blockers]
    return verdict.state, codes, [(action.args, action.drop) for action in explanation.actions if action.code in codes]


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ((), ("engaged", [], [])),
        ((OFF,), ("dormant", ["fusion_off"], [((), ("--no-fused-moe",))])),
        ((OFF, NO_REUSE, NO_SIZES), ("dormant", ["fusion_off"], [((), ())])),
        (
            (OFF, NO_REUSE, NO_SIZES, (r"\A", "main: build = 3737 (58f08e43)\n")),
            ("dormant", ["fusion_off"], [(("-fmoe",), ())]),
        ),
        ((OTHER_GATE,), ("partial", ["mixed_types"], [((), ())])),
        ((OFF, (r"Tensor blk\.4\.ffn_gate_exps.*\n", "")), ("dormant", ["fusion_off"], [])),
    ],
)
def test_a_log(log_text, tmp_path, edits, expected):
    text = log_text("host-experts/ik-cpu-experts")
    for pattern, replacement in edits:
        text = re.sub(pattern, replacement, text)
    (tmp_path / "log").write_text(text)
    assert judged(tmp_path / "log") == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("00", ("dormant", ["fusion_off"], [(("-fmoe", "1"), ())])),
        ("11", ("engaged", [], [])),
        ("01", ("unknown", [], [])),
    ],
)
def test_a_table(tmp_path, values, expected):
    rows = [
        f"| qwen3moe 30B IQ4_K | CUDA | {value} | {test} | 50.0 ± 0.1 |"
        for value, test in zip(values, ("pp512", "tg128"), strict=True)
    ]
    (tmp_path / "table.md").write_text(
        "\n".join(["| model | backend | fmoe | test | t/s |", "|---" * 5 + "|", *rows, ""])
    )
    assert judged(tmp_path / "table.md") == expected


def test_a_trace_without_its_log(database):
    path = database("host-experts/ik-gpu")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DROP TABLE ProcessStreams")
    assert judged(path) == ("engaged", [], [])
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE StringIds SET value = replace(value, 'fused_mul_mat_vec_q', 'mul_mat_vec_q')")
    assert judged(path)[:2] == ("partial", ["unfusable"])


@pytest.mark.parametrize("name", ["quiet", "cpu-experts", "cpu-experts-verbose", "no-gpu", "ik-cli"])
def test_no_other_forks_switch_is_named(cli, capture_folder, name):
    log = next(capture_folder(f"host-experts/{name}").glob("stderr.log*"))
    foreign = "DFLASH|LUCE_|GRAPH_STATS|GGML_CUDA_MOE|moe-expert-cache" + "|-fmoe" * (name != "ik-cli")
    assert re.findall(foreign, cli("explain", log, "--json").out) == []
    explanation = moetrace.explain(moetrace.load(log))
    assert {explanation[feature].state for feature in ("grouped", "grouped_decode", "early_router")} == {
        "not_applicable"
    }
    assert explanation["cuda_graph"].blockers == ()
