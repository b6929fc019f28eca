"""The folder of a recording. Its manifest says `complete` only when every file is in place."""

import json
from collections.abc import Mapping
from pathlib import Path

from moetrace.rules.environment import affects_dispatch
from moetrace.rules.errors import MoetraceError

FORMAT_VERSION = 1
MANIFEST = "recording.json"
UNFINISHED = ".unfinished"


class RecordingFolder:
    """Files are written under `unfinished`, where no reader looks, and moved up by `finish`."""

    def __init__(self, path: Path, program: str, environment: Mapping[str, str]) -> None:
        self.path = path
        self.unfinished = path.absolute() / UNFINISHED
        # The arguments are left out: they may hold an API key.
        self._manifest = {
            "moetrace_recording": FORMAT_VERSION,
            "program": Path(program).name,
            "settings": {name: environment[name] for name in sorted(environment) if affects_dispatch(name)},
        }
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise MoetraceError(f"{path} exists and is not an empty folder; give --out a new one")
        self.unfinished.mkdir(parents=True)
        self._write_manifest(complete=False)

    def finish(self, *, exit_status: int, interrupted: bool) -> list[str]:
        """Returns the names of the files. One whose name was taken in the meantime gets a prefix."""
        names = []
        for file in sorted(self.unfinished.iterdir()):
            target = self.path / file.name
            while target.exists():
                target = target.with_name(f"recorded-{target.name}")
            names.append(file.rename(target).name)
        self._write_manifest(complete=True, exit_status=exit_status, interrupted=interrupted, files=names)
        self.unfinished.rmdir()
        return names

    def _write_manifest(self, **state: object) -> None:
        draft = self.unfinished / MANIFEST
        draft.write_text(json.dumps(self._manifest | state, indent=2) + "\n")
        draft.replace(self.path / MANIFEST)
