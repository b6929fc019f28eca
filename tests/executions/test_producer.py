import pytest

import moetrace
from moetrace.analyses.run import read_run
from moetrace.rules.environment import affects_dispatch

TIMING = "llama_print_timings: prompt eval time = 10.00 ms / 20 tokens (0.5 ms per token, 2000 tokens per second)"
BUFFER = "load_tensors: CUDA0 model buffer size = 100.00 MiB"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([TIMING], ("unknown", None, None, False)),
        (
            [TIMING, "llama_new_context_with_model: fused_moe = 1", "main: build = 3737 (a)"],
            ("ik_llama.cpp", 3737, None, False),
        ),
        ([BUFFER], ("llama.cpp", None, None, None)),  # lucebox's copy of the library prints it too
        ([BUFFER, "build: 5331 (33eff402) with gcc"], ("llama.cpp", 5331, 5331, False)),
        ([BUFFER, "build_info: b8893-6217b4958"], ("llama.cpp", 8893, 8893, False)),
        ([BUFFER, "build: 1 (33eff402) with gcc"], ("llama.cpp", None, None, False)),
        (
            ["llama_model_loader: tensor overrides ... consider using --load-mode none"],
            ("llama.cpp", None, 10441, False),
        ),
        (["[dflash-mmid] event=mmvq type=q4_K width=4 pairs=32 variant=grouped"], ("lucebox", None, 7746, True)),
        (["moetrace: settings DFLASH_MMID_TELEMETRY=1", BUFFER], ("moetrace", None, None, True)),
    ],
)
def test_lines_name_the_producer_and_bound_its_build(tmp_path, lines, expected):
    (tmp_path / "log").write_text("\n".join(lines) + "\n")
    capture = moetrace.load(tmp_path / "log")
    run = read_run(capture)
    assert (run.producer.name, run.producer.build, run.producer.since, run.has("grouped")) == expected
    assert read_run(capture) is run


@pytest.mark.parametrize(
    ("name", "expected"),
    [("no-telemetry", "lucebox"), ("upstream-q4km", "llama.cpp"), ("host-experts/ik-gpu", "ik_llama.cpp")],
)
def test_kernels_name_it(capture_folder, name, expected):
    assert {row.name for row in read_run(moetrace.load(capture_folder(name))).candidates} == {expected}


def test_a_model_in_ollamas_folder_does_not_make_it_ollama(tmp_path):
    (tmp_path / "log").write_text(f"srv load_model: loading model '/usr/share/ollama/.ollama/blobs/a'\n{BUFFER}\n")
    assert read_run(moetrace.load(tmp_path / "log")).producer.wrapper is None


def test_variables_of_placement_are_kept_and_no_secret_or_path():
    kept = ("LLAMA_ARG_N_CPU_MOE", "GGML_OP_OFFLOAD_MIN_BATCH", "GGML_SCHED_DEBUG", "CUDA_VISIBLE_DEVICES")
    dropped = ("LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE", "LLAMA_ARG_MODEL", "LLAMA_ARG_SPEC_DRAFT_MODEL", "HF_TOKEN")
    assert [name for name in (*kept, *dropped) if affects_dispatch(name)] == list(kept)
