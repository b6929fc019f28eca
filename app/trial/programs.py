"""The kinds of program that a trial drives, and what each needs on its command line."""

import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from moetrace.rules.errors import MoetraceError
from moetrace.rules.flags import BY_SPELLING, pick_flags

Kind = Literal["server", "llama-bench", "other"]  # the others end by themselves and print their speeds

_LLAMA = re.compile(r"llama[-_][\w.-]+(?<!\.gguf)|server")
# llama-bench gives every switch a value, and lacks the negative spellings.
_BENCH_SWITCHES = {
    "--no-mmap": ("-mmp", "0"),
    "--op-offload": ("-nopo", "0"),
    "--kv-offload": ("-nkvo", "0"),
    "--cpu-moe": ("--n-cpu-moe", "999"),
    "--no-flash-attn": ("-fa", "0"),
    "--no-fused-moe": ("-fmoe", "0"),
}
_BENCH_JOINS = {"--override-tensor": ";", "--tensor-split": "/", "--device": "/"}  # a comma would start another run
_BENCH_TRUTH = {"on": "1", "off": "0"}
_SAME_FLAG = ({"-p", "--n-prompt"}, {"-n", "--n-gen"}, {"-d", "--n-depth"}, {"-m", "--model"}, {"-o", "--output"})


@dataclass(frozen=True)
class Program:
    """`wrapper` comes before it, as `numactl -N0` does. `words` are its path and its arguments."""

    kind: Kind
    wrapper: tuple[str, ...]
    words: tuple[str, ...]

    def spelled(self, args: Sequence[str]) -> list[str]:
        """Flags as llama-server takes them, so that advice can be tried with llama-bench too."""
        words = list(args)
        for setting in reversed(pick_flags(args) if self.kind == "llama-bench" else ()):
            value = _BENCH_TRUTH.get(setting.text, setting.text).replace(",", _BENCH_JOINS.get(setting.name, ","))
            pair = _BENCH_SWITCHES.get(setting.name, (args[setting.at.start].partition("=")[0], value))
            words[setting.at.start : setting.at.stop] = pair
        return words


def find_program(command: Sequence[str], server: bool = False) -> Program:
    """`server` is for one that its name does not give away, such as a script."""
    words = list(command[1:] if command[:1] == ["--"] else command)
    if not words:
        raise MoetraceError("nothing to try: give the command after --")
    if shutil.which(words[0]) is None:
        hint = "; set variables before `moetrace trial`, or in an --arm" if "=" in words[0] else ""
        raise MoetraceError(f"{words[0]}: no such program, or it may not be run{hint}")
    start = next((place for place, word in enumerate(words) if _is_llama_program(word)), 0)
    name = Path(words[start]).name
    kind: Kind = "server" if server or "server" in name else "llama-bench" if "llama-bench" in name else "other"
    own = words[start:]
    if kind == "llama-bench":  # JSON has every setting, and each repetition's time
        own = [*without(own, ["-o"]), "-o", "json"]
    return Program(kind, tuple(words[:start]), tuple(without(own, ["--log-disable"])))


def is_flag(word: str) -> bool:
    return word in BY_SPELLING or bool(re.match(r"--?[A-Za-z]", word))


def without(words: Iterable[str], flags: Iterable[str]) -> list[str]:
    """Each of `flags` goes, and with it the words up to the next flag."""
    gone = set(flags)
    gone = gone.union(*(same for same in _SAME_FLAG if same & gone))
    kept, skipping = [], False
    for word in words:
        if is_flag(word):
            skipping = word.partition("=")[0] in gone
        if not skipping:
            kept.append(word)
    return kept


def _is_llama_program(word: str) -> bool:
    return bool(_LLAMA.fullmatch(Path(word).name)) and shutil.which(word) is not None
