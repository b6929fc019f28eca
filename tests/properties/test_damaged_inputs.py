"""No cut or corrupted input yields a traceback or a hang: there is an answer, or one line and status 2."""

import json
import lzma
import shutil
import tarfile
from pathlib import Path

import pytest
from properties import damage

import moetrace
from moetrace.analyses.features import FEATURES

pytestmark = pytest.mark.slow

SEEDS = 8
ROOT = Path(__file__).parents[2]
OTHER_TEXTS = sorted(
    path
    for pattern in ("app/examples/expert-cache/*.log.xz", "app/examples/llama-bench/*", "tests/comparison/data/*")
    for path in ROOT.glob(pattern)
)


@pytest.fixture
def survives(cli, chance):
    def check(done, *inputs):
        print(done)
        command = chance.choice(
            (["explain", "--all"], ["explain", "--json"], ["whatif", "--set=DFLASH_MMID_GROUPED=0"])
        )
        outcome = cli(*command, *inputs)
        answer = outcome.out.partition("\n")[2]
        if outcome.status:
            assert (outcome.status, answer, outcome.err.count("\n")) == (2, "", 1), done
        elif "--json" in command:
            assert len(json.loads(answer, parse_constant=pytest.fail)["verdicts"]) == len(FEATURES), done
        else:
            assert answer.strip(), done
        return outcome

    return check


def damaged_text(chance, text, tmp_path):
    (path := tmp_path / "text").write_bytes(text)
    return [damage.file(chance, path, damage.text) for _ in range(chance.randint(1, 3))], path


def test_a_log(chance, survives, log_text, tmp_path):
    survives(*damaged_text(chance, log_text(chance.choice(damage.CAPTURES)).encode(), tmp_path))


def test_a_cache_log_or_a_table(chance, survives, tmp_path):
    survives(*damaged_text(chance, lzma.decompress(chance.choice(OTHER_TEXTS).read_bytes()), tmp_path))


def test_a_log_beside_its_trace(chance, survives, log_text, database, tmp_path):
    name = chance.choice(damage.CAPTURES)
    survives(*damaged_text(chance, log_text(name).encode(), tmp_path), database(name))


def test_the_bytes_of_a_database(chance, survives, database):
    path = database(chance.choice(damage.CAPTURES))
    survives(damage.file(chance, path), path)


def test_the_rows_of_a_database(chance, survives, database):
    path = database(chance.choice((*damage.CAPTURES, "grouped-off-nvtx")))
    survives([damage.rows(chance, path) for _ in range(chance.randint(1, 3))], path)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    with tarfile.open(ROOT / "tests/runtime/planted.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return sorted(trace.parent for trace in folder.glob("*/trace.sqlite"))


def test_a_recording_of_our_own_kernels(chance, survives, recordings, tmp_path):
    original = chance.choice(recordings)
    folder = Path(shutil.copytree(original, tmp_path / original.name))
    names = chance.sample(("stderr.log", "stderr.log", "stdout.log", "recording.json"), chance.randint(1, 2))
    done = [damage.file(chance, folder / name, damage.text) for name in names]
    survives([*done, chance.random() < 0.5 and damage.rows(chance, folder / "trace.sqlite")], folder)


@pytest.fixture(scope="module")
def export(capture_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    moetrace.export(moetrace.load(capture_folder("mixed-types")), folder)
    return folder


def test_an_export(chance, survives, export, tmp_path):
    folder = Path(shutil.copytree(export, tmp_path / "export"))
    name = chance.choice(("kernels", "steps", "decisions", "settings", "facts", "api_calls", "devices", None))
    path = folder / (f"{name}.parquet" if name else "moetrace-export.json")
    survives(damage.file(chance, path, chance.choice((damage.scramble, damage.scramble, damage.text))), folder)
