"""Installs the wheel, and a local git URL, into clean environments outside the checkout, and uses them as a user would.

It needs a package index and a few minutes, so it runs only when named: pytest tests/install/check_install.py
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
import urllib.request
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).parents[2]
PACKAGED = ("app", "rules", "parsers", "analyses", "instrumented", "notebooks")


def run(*command, cwd, check=True, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


@dataclass
class Environment:
    home: Path
    requirement: str  # with a place for the extras

    @property
    def variables(self):
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "JUPYTER"))}
        jupyter = {f"JUPYTER_{kind}_DIR": str(self.home / kind.lower()) for kind in ("CONFIG", "DATA", "RUNTIME")}
        return kept | jupyter | {"PATH": f"{self.home / 'venv/bin'}:/usr/bin:/bin", "IPYTHONDIR": str(self.home / "ip")}

    def run(self, program, *arguments, check=True):
        return run(self.home / "venv/bin" / program, *arguments, cwd=self.home, check=check, env=self.variables)

    def install(self, extras=""):
        pins = ROOT / "requirements-dev.txt"
        self.run("pip", "install", "--no-compile", "--constraint", pins, self.requirement.format(extras))

    @property
    def package(self):
        return Path(self.run("python", "-c", "import moetrace; print(moetrace.__path__[0])").stdout.strip())


@pytest.fixture(scope="module")
def sources():
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.split("\0")
    return [PurePosixPath(name) for name in names if (ROOT / name).is_file()]


@pytest.fixture(scope="module")
def shipped(sources):
    """Where each source file belongs under site-packages/moetrace."""
    return {str(path).removeprefix("app/") for path in sources if path.parts[0] in PACKAGED and path.name[0] != "."}


@pytest.fixture(scope="module")
def repository(sources, tmp_path_factory):
    """The files that git does not ignore: a stale build/ would ship deleted ones."""
    copy = tmp_path_factory.mktemp("repository")
    for path in sources:
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, copy / path)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "--all"), (*identity, "commit", "--message=Copy")):
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built by way of the source distribution, which is thereby checked too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, wheel, tmp_path_factory):
    git_url = repository.as_uri().replace("file://", "git+file://localhost")  # an old pip wants a host
    source = wheel.as_uri() if request.param == "wheel" else git_url
    environment = Environment(tmp_path_factory.mktemp(request.param), f"moetrace{{}} @ {source}")
    run(sys.executable, "-m", "venv", "venv", cwd=environment.home)
    environment.install()
    shutil.copytree(environment.package / "examples/mixed-types-flag-true", environment.home / "capture")
    yield environment
    shutil.rmtree(environment.home)


def test_the_wheel_holds_the_sources_and_nothing_else(wheel, shipped):
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == {f"moetrace/{p}" for p in shipped}


def test_the_kernels_sources_are_installed(installed, shipped, repository):
    package, kernels = installed.package, [name for name in shipped if name.endswith((".cu", ".cuh"))]
    assert package.is_relative_to(installed.home) and kernels
    assert [name for name in kernels if (package / name).read_bytes() != (repository / name).read_bytes()] == []


def test_explain_and_survey_need_no_extra(installed):
    answer = json.loads(installed.run("moetrace", "explain", "capture", "--json", "--html", "page.html").stdout)
    grouped = answer["verdicts"][0]
    assert (grouped["state"], grouped["blockers"][0]["code"]) == ("dormant", "flag_off")
    assert "DFLASH_MMID_GROUPED" in (installed.home / "page.html").read_text()
    assert "dormant: flag_off" in installed.run("moetrace", "survey", "capture").stdout


@pytest.mark.parametrize(
    ("command", "extra"), [(["run"], "gpu"), (["survey", "capture", "--scheduler=unused"], "dask")]
)
def test_a_missing_extra_is_named(installed, command, extra):
    done = installed.run("moetrace", *command, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert extra in done.stderr


def test_lab_serves_notebooks_that_run_on_the_capture(installed):
    installed.install("[lab]")
    token = secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}"]
    command = [installed.home / "venv/bin/moetrace", "lab", "capture", "--folder", "lab", "--jupyter", *options]
    with subprocess.Popen(command, cwd=installed.home, env=installed.variables) as server:
        try:
            served = notebooks_served(server, installed.home / "runtime", token)
        finally:
            server.terminate()
    assert served == sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))
    installed.run("jupyter", "execute", "--inplace", f"lab/{served[0]}")
    cells = json.loads((installed.home / "lab" / served[0]).read_text())["cells"]
    assert "DFLASH_MMID_GROUPED" in json.dumps([cell.get("outputs") for cell in cells])


def notebooks_served(server, runtime, token):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        try:
            port = json.loads((runtime / f"jpserver-{server.pid}.json").read_text())["port"]
            with direct.open(f"http://127.0.0.1:{port}/api/contents?token={token}", timeout=30) as response:
                return sorted(item["name"] for item in json.load(response)["content"] if item["type"] == "notebook")
        except (OSError, ValueError):
            time.sleep(0.2)
    pytest.fail("JupyterLab did not answer")
