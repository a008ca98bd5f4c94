import shutil

import pytest

from tests.accepted.service import learn


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    return folder, learn(folder)


@pytest.fixture
def shop(learned, tmp_path):
    """A folder with the rules, the days that were learned from, and the accepted file."""
    shutil.copytree(learned[0], tmp_path, dirs_exist_ok=True)
    return tmp_path
