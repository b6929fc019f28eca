import lzma
from pathlib import Path

import pytest

FILE_BYTES = {"qwen": 4714122816, "oss": 3905012768, "shared": 3306608608}
HEADERS = Path(__file__).parent / "models"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Sparse GGUF files: real headers, and holes for weights."""
    folder = tmp_path_factory.mktemp("models")
    for name, size in FILE_BYTES.items():
        with (folder / f"{name}.gguf").open("wb") as file:
            file.write(lzma.decompress((HEADERS / f"{name}.gguf.xz").read_bytes()))
            file.truncate(size)
    return {name: folder / f"{name}.gguf" for name in FILE_BYTES}
