import shutil

import pytest

from tests.support import ROOT, cli


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder after one run, with the example rules beside it, and what the run printed."""
    folder = tmp_path_factory.mktemp("demo") / "skewcheck-demo"
    shutil.copytree(ROOT / "rules", folder.parent / "rules")
    return folder, cli("demo", folder)
