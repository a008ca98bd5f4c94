import os

import pytest

os.environ |= {"DO_NOT_TRACK": "1", "ORT_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Reports go under the working folder."""
    monkeypatch.chdir(tmp_path)


def pytest_make_parametrize_id(val, argname):
    """A file's bytes make no name: gzip's hold the time, and would differ between workers."""
    return argname if isinstance(val, bytes) else None
