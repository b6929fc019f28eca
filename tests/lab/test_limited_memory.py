"""Under `ulimit -v`, where vl-convert's JavaScript engine aborts."""

import io
import subprocess
import sys

import polars as pl
import pytest

import moetrace
from moetrace import charts
from moetrace.lab.workspace import EXAMPLES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")]

SAVE = """
import sys, moetrace
try:
    moetrace.charts.cache_rates(moetrace.load(sys.argv[1]).cache).save(sys.argv[2])
except moetrace.MoetraceError as error:
    sys.exit(str(error))
"""


def limited(*arguments):
    command = ["sh", "-c", 'ulimit -v 16000000 && exec "$@"', "sh", sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_page_is_written(tmp_path):
    done = limited("-m", "moetrace", "explain", EXAMPLES / "expert-cache", "--html", tmp_path / "page.html")
    assert (done.returncode, done.stderr) == (0, "")
    assert "window.vegaEmbed" in (tmp_path / "page.html").read_text("utf-8")


def test_an_image_that_cannot_be_drawn_takes_one_line_and_spoils_no_file(tmp_path):
    (image := tmp_path / "rates.png").write_text("the earlier one")
    done = limited("-c", SAVE, EXAMPLES / "expert-cache", image)
    assert (done.returncode, done.stderr.count("\n"), image.read_text()) == (1, 1, "the earlier one")
    assert "ulimit -v" in done.stderr


def test_without_a_limit_images_are_saved(tmp_path):
    cycle = pl.select(step=pl.int_range(40), layer=0, expert=pl.int_range(40) % 4)
    chart = charts.hit_rates(moetrace.simulate_slots(cycle, slots=[2, 4])).properties(width=300)
    chart.save(tmp_path / "rates.png", scale_factor=2)
    chart.save(text := io.StringIO(), "svg")
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")
    assert "How many slots" in text.getvalue()
