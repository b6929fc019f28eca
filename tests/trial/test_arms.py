import sys

import pytest

from moetrace import MoetraceError
from moetrace.trial.arms import parse_arm
from moetrace.trial.programs import Program, find_program


def command(arm, words, kind="other"):
    return " ".join(parse_arm(arm).command(Program(kind, (), tuple(words.split()))))


@pytest.mark.parametrize(
    ("arm", "own", "result"),
    [
        ("-ub 2048", "x --ubatch-size 512 -c 8", "x -c 8 -ub 2048"),
        ("--n-cpu-moe 4", "x -ot exps=CPU --cpu-moe -t 2", "x -t 2 --n-cpu-moe 4"),
        (r"-ot blk\.(1|2)\.ffn=CPU", "x", r"x -ot blk\.(1|2)\.ffn=CPU"),
        ("--poll 0", "x --poll 50 -t 2", "x -t 2 --poll 0"),
        ("-p 64", "x --n-prompt 512 -n 8", "x -n 8 -p 64"),
        ("drop -rtr drop --poll", "x --run-time-repack --poll 5 -t 2", "x -t 2"),
        ("A_B=1 -t 2", "x", "x -t 2"),
    ],
)
def test_an_arm_replaces_the_commands_own_flags(arm, own, result):
    assert command(arm, own) == result
    assert parse_arm(parse_arm(arm).name) == parse_arm(arm)


@pytest.mark.parametrize(
    ("arm", "result"),
    [
        ("--no-mmap", "x -mmp 0"),
        ("--no-op-offload -fa on", "x -mmp 1 --no-op-offload 1 -fa 1"),
        ("-ot a=CPU,b=CUDA0 -ts 3,1", "x -mmp 1 -ot a=CPU;b=CUDA0 -ts 3/1"),
    ],
)
def test_a_servers_flags_are_spelled_for_llama_bench(arm, result):
    assert command(arm, "x -mmp 1", "llama-bench") == result


def test_variables():
    arm = parse_arm("GGML_X='a b' --n-cpu-moe 2 drop GGML_CUDA_NO_PINNED")
    inherited = {"LLAMA_ARG_CPU_MOE": "1", "GGML_CUDA_NO_PINNED": "1", "HOME": "/h"}
    assert arm.environment(inherited) == {"HOME": "/h", "GGML_X": "a b"}


def test_a_wrapper_keeps_its_flags(tmp_path):
    (bench := tmp_path / "llama-bench").symlink_to(sys.executable)
    program = find_program(["--", "env", "-u", "A", "B=1", str(bench), "-o", "md", "-t", "1"])
    assert parse_arm("-t 2 -u 3 B=2").command(program) == [
        *("env", "-u", "A", str(bench), "-o", "json", "-t", "2", "-u", "3")
    ]


@pytest.mark.parametrize("arm", ["", "ub 2048", "-ub many", "-ub 512,1024", "-ot 'a=CPU"])
def test_a_bad_arm_is_refused(arm):
    with pytest.raises(MoetraceError):
        parse_arm(arm)
