import json
import lzma
from importlib.resources import files

import pytest

from moetrace.parsers.tables import SCHEMAS, parse
from moetrace.rules.errors import InputError

JSONL = lzma.decompress((files("moetrace") / "examples/llama-bench/grouped-on.jsonl.xz").read_bytes()).decode()
MARKDOWN = """\
| model             |     size | backend | ngl | n_ubatch | fa |        test |               t/s |
| ----------------- | -------: | ------- | --: | -------: | -: | ----------: | ----------------: |
| qwen3moe 30B Q4_0 | 1.52 GiB | CUDA    |  99 |        4 |  1 |       pp512 |   2000.00 ± 12.50 |
| qwen3moe 30B Q4_0 | 1.52 GiB | CUDA    |  99 |        4 |  1 | tg32 @ d128 |     500.00 ± 1.25 |

build: 1a2b3c4 (6000)
"""
CSV = """\
build_commit,model_type,backends,n_ubatch,n_prompt,n_gen,avg_ns,avg_ts,stddev_ts
"1a2b3c4","qwen3moe 30B Q4_0","CUDA","4","512","0","256000000","2000.000000","12.500000"
"1a2b3c4","qwen3moe 30B Q4_0","CUDA","4","0","32","64000000","500.000000","1.250000"
"""
SQL = (
    "CREATE TABLE IF NOT EXISTS llama_bench (\n  model_type TEXT,\n  avg_ts REAL,\n  stddev_ts REAL\n);\n\n"
    + "".join(
        f"INSERT INTO llama_bench ({CSV.split()[0].replace(',', ', ')}) VALUES ({row});\n"
        for row in CSV.replace('"', "'").replace("','", "', '").splitlines()[1:]
    )
)


def benchmarks(text):
    return parse(text, "bench.txt")["benchmarks"]


def measured(text):
    return benchmarks(text).select("width", "time_ns", "rate", "rate_stddev").rows()


def each_line(text, change):
    return "\n".join(map(change, text.splitlines()))


EXPECTED = [(4, 256e6, 2000.0, 12.5), (1, 64e6, 500.0, 1.25)]


def test_markdown_names_tests_settings_and_build():
    rows = benchmarks(MARKDOWN)
    assert rows.schema == SCHEMAS["benchmarks"]
    assert rows.select("line", "test", "steps", "build").rows() == [
        (3, "pp512", 128.0, "1a2b3c4"),
        (4, "tg32 @ d128", 32.0, "1a2b3c4"),
    ]
    assert rows.select("build_number", "model_bytes").row(0) == (6000, round(1.52 * 2**30))
    assert {item["name"]: item["value"] for item in rows["parameters"][0]} == {
        "n_gpu_layers": "99",
        "n_ubatch": "4",
        "flash_attn": "1",
    }


SAVED_AS = {
    "markdown": MARKDOWN,
    "csv": CSV,
    "sql": SQL,
    "sql from a web page": SQL.replace(" ", "\u00a0"),
    "bars in an -ot pattern": MARKDOWN.replace(" fa |", " ot |").replace("|  1 |", r"| blk\.(1|2)\.(up|down)=CPU |"),
    "crlf": MARKDOWN.replace("\n", "\r\n"),
    "upper case": MARKDOWN.upper(),
    "upper-case csv": CSV.upper(),
    "decimal comma": MARKDOWN.replace(".", ","),
    "thousands": MARKDOWN.replace("2000.00", "2,000.00"),
    "french": MARKDOWN.replace("2000", "2\u202f000").replace(".", ","),
    "wrong code page": MARKDOWN.replace("±", "┬▒"),
    "quoted in a thread": "See:\n```\n" + each_line(MARKDOWN, "> {}".format) + "\n```",
    "docker compose": each_line(MARKDOWN, "bench-1  | {}".format),
    "journald": each_line(MARKDOWN, "Jul 20 10:00:01 box llama-bench[77]: {}".format),
    "csv in CI": each_line(CSV, "2026-07-20T10:00:01.123Z {}".format),
    "log between rows": MARKDOWN.replace("|\n| qwen", "|\nllama_context: n_ctx = 512\n| qwen"),
    "copied from a browser": each_line(MARKDOWN, lambda line: "\t".join(c.strip() for c in line.split("|")[1:-1])),
    "semicolons": "Results;;\n\n" + CSV.replace(",", ";").replace(".", ",").replace('"', ""),
    "total row": CSV + "Total,,,8,512,32,320000000,2500,13.75\n",
    "old spelling": MARKDOWN.replace("pp512", "pp 512").replace("tg32 @ d128", "tg32@pp128"),
    "foreign table after": MARKDOWN + "\n| a | b |\n|---|---|\n| 1 | 2 |\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_same_measurements(form):
    assert measured(SAVED_AS[form]) == EXPECTED
    assert "box" not in str(benchmarks(SAVED_AS[form]).rows())


@pytest.mark.parametrize("text", [MARKDOWN[: MARKDOWN.index("1.25") + 3], CSV[:-5], SQL[:-7]])
def test_a_cut_row_is_counted_and_not_read(text):
    assert measured(text) == EXPECTED[:1]
    assert parse(text, "f")["tables"]["unread_rows"].to_list() == [1]


def test_a_number_that_reads_two_ways_is_refused():
    with pytest.raises(InputError, match=r"line 2: 1\.234 may hold a decimal mark or a thousands separator"):
        parse("model_type;n_prompt;n_gen;avg_ts\nm;8;0;1.234\n", "f")


def test_json_lines_and_an_interrupted_array_agree():
    array = json.dumps([json.loads(line) for line in JSONL.splitlines()], indent=2)
    whole = benchmarks(JSONL)
    assert whole["test"].to_list()[-3:] == ["pp32", "pp512", "tg32"]
    assert whole["samples_ns"][0][:2].to_list() == [2123363, 657900]
    assert benchmarks(array.rstrip("]\n")).drop("line").equals(whole.drop("line"))
    cut = parse(array[:-200], "f")
    assert (cut["benchmarks"].height, cut["tables"]["unread_rows"][0]) == (9, 1)


def test_whole_numbers_that_were_saved_with_a_point():
    row = {"model_type": "m", "build_number": 7000.0, "n_prompt": 8.0, "n_gen": "0,00", "n_ubatch": 4.0, "avg_ts": 2.0}
    found = benchmarks(json.dumps(row | {"tensor_split": "0.00"})).row(0, named=True)
    assert (found["test"], found["width"], found["build_number"]) == ("pp8", 4, 7000)
    assert [item["value"] for item in found["parameters"]] == ["4", "0.00"]


def test_hosts_and_folders_are_not_kept():
    row = json.loads(JSONL.splitlines()[0])
    row |= {"model_filename": "/home/ann/m.gguf", "rpc_servers": "box7", "devices": "RPC0[box7:50052]", "fmoe": True}
    kept = {item["name"]: item["value"] for item in benchmarks(json.dumps(row))["parameters"][0]}
    assert (kept["model_filename"], kept["devices"], kept["fmoe"]) == ("m.gguf", "RPC0", "1")
    assert "box7" not in str(kept)


def test_batched_bench_steps_hold_one_token_per_sequence():
    markdown = """\
main: n_kv_max = 4096, n_batch = 2048, is_pp_shared = 0
|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |
|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|
|    32 |     10 |    4 |    168 |    0.032 |  4000.00 |    0.016 |  2500.00 |    0.048 |  3500.00 |
"""
    jsonl = '{"n_kv_max": 4096, "pp": 32, "tg": 10, "pl": 4, "n_kv": 168, "speed_pp": 4000.0, "speed_tg": 2500.0}'
    for text in (markdown, jsonl):
        assert benchmarks(text).select("test", "width", "steps", "time_ns").rows() == [
            ("pp32 x4", None, None, 32e6),
            ("tg10 @ d32 x4", 4, 10.0, 16e6),
        ]


def test_backend_ops_follows_backends_units_and_interrupted_lines():
    label = "  MUL_MAT_ID(type_a=q4_K,type_b=f32,n_mats=16,n_used=2,b=0,m=512,n={},k=256): "
    text = "\n".join(
        [
            "Backend 1/2: CUDA0",
            label.format(1) + "  9000 runs -  10.00 us/run - 524.29 kFLOP/run - \x1b[1;34m 52.43 GFLOPS\x1b[0m",
            label.format(2) + "not supported",
            label.format(64) + "ggml_backend_cuda_graph_compute: CUDA graph warmup complete",
            "   900 runs -  20.00 us/run - 33.55 MFLOP/run - 1.68 TFLOPS",
            "Backend 2/2: CPU",
            "  ADD(type=f32,ne=[4096,1,1,1],nr=[1,1,1,1]):  80 runs -  4.00 us/run -  48 kB/run -  11.44 GB/s",
        ]
    )
    assert benchmarks(text).select("backend", "type", "width", "top_k", "time_ns", "rate", "rate_unit").rows() == [
        ("CUDA0", "q4_K", 1, 2, 10e3, pytest.approx(0.05243), "TFLOPS"),
        ("CUDA0", "q4_K", 64, 2, 20e3, 1.68, "TFLOPS"),
        ("CPU", None, None, None, 4e3, 11.44, "GB/s"),
    ]


def test_a_compare_table_has_one_row_per_build():
    text = "| Model | Microbatch size | Test | t/s master | t/s my-fix | Speedup |\n| m | 2 | pp8 | 4.0 | 8.0 | 2.0 |"
    assert benchmarks(text).select("arm", "width", "time_ns").rows() == [("master", 2, 2e9), ("my-fix", 2, 1e9)]


def test_own_bench_file_and_its_version():
    row = '{"name": "up q4_K w4", "arm": "base", "shape": "up", "type": "q4_K", "width": 4, "samples_ns": [9, 5, 6]}'
    rows = benchmarks('{"moetrace_bench": 1, "gpu": "H100"}\n' + row)
    assert rows.select("test", "arm", "sweep", "gpu", "time_ns").rows() == [
        ("up q4_K w4", "base", "up q4_K", "H100", 6)
    ]
    with pytest.raises(InputError, match="format 1"):
        parse('{"moetrace_bench": 2}\n' + row, "f")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "start_ns,node,kernels,gpu_ns\n1,a,2,3\n",
        '{"model_type": "qwen3_moe", "num_experts": 128}',
        "| test | t/s |\n|---|---|\n| smoke | fast |",
        "slot print_timing: id 0 | task 3 | total time = 10 ms, 5 t/s",
        "1.0 2 3 4 5 6 7 8 step_kernel(x)",
    ],
)
def test_other_text_is_not_a_table(text):
    assert parse(text, "f") == {}


def test_no_cut_of_a_table_crashes_or_invents_a_value():
    for text in (MARKDOWN, CSV):
        for length in range(len(text) - 120, len(text)):
            found = parse(text[:length], "f")
            assert not found or set(found["benchmarks"]["rate"]) <= {2000.0, 500.0}
