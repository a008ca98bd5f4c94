import os

import pytest

os.environ |= {"DO_NOT_TRACK": "1", "ORT_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Reports go under the working folder."""
    monkeypatch.chdir(tmp_path)
