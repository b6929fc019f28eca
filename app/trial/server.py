"""Puts llama-server on loopback, and sends it the same requests in every run."""

import json
import random
import secrets
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any

from moetrace.trial.programs import without

HOST = "127.0.0.1"
REQUESTS = 3  # the first warms up

_ACCESS_FLAGS = ("--host", "--port", "--api-key", "--api-key-file", "--api-prefix", "--ssl-key-file", "--ssl-cert-file")
_ACCESS_VARIABLES = ("LLAMA_ARG_API_", "LLAMA_ARG_SSL_")
_SPARE_CONTEXT = 16
_RETRY_SECONDS = 0.05
# Varied words, since routing follows the text, and a repeated phrase would use few experts.
_SUBJECTS = "the engineer,a farmer,our teacher,the committee,her brother,the compiler,a sailor,the court,this parser"
_VERBS = "measured,described,repaired,questioned,painted,translated,sold,forgot,compared,sorted,cooked,borrowed"
_OBJECTS = "the old bridge,a long poem,each matrix,the tax law,a wooden boat,the protein,two planets,the index,a song"
_ENDINGS = "before dawn,in Lisbon,with great care,for no reason,during the war,in Python,after the storm,at low cost"


class RefusedError(Exception):
    """The server answered with an error, or not at all."""


@dataclass(frozen=True)
class Workload:
    """`text` is the user's own, from which the prompts are cut."""

    prompt_tokens: int
    generated_tokens: int
    text: str | None = None


class Server:
    """It listens with a key of its own, in place of the command's."""

    def __init__(self) -> None:
        with socket.create_server((HOST, 0)) as probe:
            self._port: int = probe.getsockname()[1]
        self._key = secrets.token_hex(16)

    def command(self, words: Sequence[str]) -> list[str]:
        return [*without(words, _ACCESS_FLAGS), "--host", HOST, "--port", str(self._port)]

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in inherited.items() if not name.startswith(_ACCESS_VARIABLES)}
        return kept | {"LLAMA_API_KEY": self._key}

    def serve(self, workload: Workload, running: Callable[[], bool]) -> None:
        while running() and not self._is_ready():
            time.sleep(_RETRY_SECONDS)
        context = self._ask("/props").get("default_generation_settings", {}).get("n_ctx") or 1 << 30
        generated = min(workload.generated_tokens, context // 2)
        length = max(1, min(workload.prompt_tokens, context - generated - _SPARE_CONTEXT))
        for seed in range(REQUESTS):
            request = {"prompt": self._prompt(workload.text, length, seed), "n_predict": generated, "seed": seed}
            self._ask("/completion", request | {"temperature": 0, "ignore_eos": True, "cache_prompt": False})

    def _prompt(self, text: str | None, length: int, seed: int) -> list[int]:
        """Of exactly `length` tokens, but for a shorter text of the user's."""
        content = _sentences(length, seed) if text is None else text
        tokens: list[int] = self._ask("/tokenize", {"content": content, "add_special": True}).get("tokens", [])
        start = min(seed * length, max(0, len(tokens) - length)) if text else 0
        return tokens[start : start + length]

    def _is_ready(self) -> bool:
        with suppress(RefusedError):  # no connection, then 503 while it loads
            self._ask("/health")
            return True
        return False

    def _ask(self, path: str, body: object = None) -> dict[str, Any]:
        """http.client heeds no proxy variable and follows no redirect, so nothing leaves the machine."""
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        try:
            with closing(HTTPConnection(HOST, self._port)) as connection:
                connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
            if response.status != HTTPStatus.OK:
                raise RefusedError(f"{path} was answered with {response.status} {text[:200]}")
            return dict(json.loads(text))
        except (OSError, HTTPException, ValueError, TypeError) as error:
            raise RefusedError(f"{path} got no answer: {error}") from error


def _sentences(tokens: int, seed: int) -> str:
    """Each has more than six tokens."""
    pick = random.Random(seed).choice
    parts = [words.split(",") for words in (_SUBJECTS, _VERBS, _OBJECTS, _ENDINGS)]
    return " ".join(" ".join(map(pick, parts)).capitalize() + "." for _ in range(tokens // 6 + 1))
