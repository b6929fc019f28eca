"""Marks the outputs that a notebook saved from other inputs. Running a cell replaces its mark with the new output."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from moetrace.lab.workspace import INPUTS_FILE, Inputs, read_inputs
from moetrace.rules.errors import InputError

_TEXT = "This output is from an earlier capture. Choose Run > Run All Cells for the present one.\n"
_MARK = {"output_type": "stream", "name": "stderr", "text": [_TEXT]}


def mark_earlier_outputs(folder: Path, inputs: Inputs) -> list[str]:
    """Call it before `inputs` are written. Returns the names of the notebooks that hold marks."""
    try:
        same = read_inputs(folder) == inputs and (folder / INPUTS_FILE).is_file()
    except InputError:
        same = False
    changed_at = _last_change([*inputs.capture, *inputs.base, *filter(None, [inputs.routing])])
    notebooks = (path for path in sorted(folder.glob("*.ipynb")) if path.is_file())
    return [path.name for path in notebooks if (not same or path.stat().st_mtime < changed_at) and _mark(path)]


def _last_change(names: Iterable[str]) -> float:
    """A run may be recorded again under the same name."""
    paths = [file for path in map(Path, names) for file in (path.iterdir() if path.is_dir() else [path])]
    own = (".ipynb", ".json") if any(path.name == INPUTS_FILE for path in paths) else ()
    return max((path.stat().st_mtime for path in paths if path.is_file() and path.suffix not in own), default=0)


def _mark(path: Path) -> bool:
    """Only a notebook that opens the folder's inputs can be out of date."""
    try:
        notebook = json.loads(path.read_bytes())
        cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
        follows_folder = any("lab.load(" in "".join(cell["source"]) for cell in cells)
        outputs: list[list[Any]] = [cell["outputs"] for cell in cells if cell["outputs"] and follows_folder]
        unmarked = [own for own in outputs if "".join(own[0].get("text", "")) != _TEXT]
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    for own in unmarked:
        own.insert(0, _MARK)
    if unmarked:
        draft = path.with_name(f".{path.name}.draft")
        draft.write_text(json.dumps(notebook, indent=1) + "\n")
        draft.chmod(path.stat().st_mode)
        draft.replace(path)
    return bool(outputs)
