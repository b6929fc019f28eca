"""Logs of real CPU builds, old and new."""

import subprocess

import pytest
from placement.logs import codes


@pytest.mark.parametrize("verbosity", [(), ("-v",)])
def test_a_build_without_a_gpu_is_told_so_whatever_its_flags(llama, tiny_moe, explain_text, verbosity):
    command = llama.completion(tiny_moe, "-ot", "exps=CPU", *verbosity)
    log = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True, input="").stderr
    explanation = explain_text(log)
    assert (explanation.run.producer, explanation.run.gpus) == ("llama.cpp", 0)
    assert explanation.run.n_experts in (tiny_moe.experts, *[None] * (not verbosity))
    assert codes(explanation.actions) == ["use_gpu"]
