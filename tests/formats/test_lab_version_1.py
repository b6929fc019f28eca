"""A working folder's moetrace-lab.json in format 1, which every later version must open."""

from moetrace.lab.workspace import Inputs, read_inputs

STORED = """{
  "moetrace_lab": 1,
  "capture": ["/runs/new"],
  "env": {"DFLASH_MMID_GROUPED": "1"},
  "nsys": "/tools/nsys",
  "base": ["/runs/old"],
  "routing": "/runs/routing.csv"
}
"""


def test_every_input_is_read(tmp_path, monkeypatch):
    (tmp_path / "moetrace-lab.json").write_text(STORED)
    monkeypatch.chdir(tmp_path)
    assert read_inputs() == Inputs(
        capture=["/runs/new"],
        env={"DFLASH_MMID_GROUPED": "1"},
        nsys="/tools/nsys",
        base=["/runs/old"],
        routing="/runs/routing.csv",
    )
