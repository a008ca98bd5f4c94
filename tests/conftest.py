import os
import subprocess
import sys

import pytest

os.environ |= {
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "FEAST_USAGE": "False",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Or every process that a test starts would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

EXTRAS = [
    "pandas",
    "lightgbm",
    "xgboost",
    "catboost",
    "sklearn",
    "pyspark",
    "onnxruntime",
    "evidently",
    "mlflow",
    "feast",
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Reports go under the working folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """For a test that saves a run of code, which leaves a mark in the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def pytest_make_parametrize_id(val, argname):
    """A file's bytes make no name: gzip's hold the time, and would differ between workers."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks tests by the fixtures that they use. The demo's go to one worker, so that it is played once."""
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
        if "played_demo" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.xdist_group("demo"))


@pytest.fixture(scope="session")
def played_demo(tmp_path_factory):
    """The demo's folder and what it printed, from a process that can import no extra. Tests that change it copy it."""
    folder = tmp_path_factory.mktemp("demo") / "skewcheck-demo"
    code = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS})); from skewcheck.cli import main; main()"
    ran = subprocess.run([sys.executable, "-c", code, "demo", folder], capture_output=True, encoding="utf-8")
    assert (ran.returncode, ran.stderr) == (0, "")
    return folder, ran.stdout


@pytest.fixture(scope="session")
def demo_folder(played_demo):
    return played_demo[0]
