import tarfile

import pytest
from runtime.planted import ARCHIVE


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """The folder of recordings that planted.py made on a GPU."""
    folder = tmp_path_factory.mktemp("planted")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder
