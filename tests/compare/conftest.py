import pytest

from skewcheck.compare import in_memory
from skewcheck.join import index
from skewcheck.sources.direct import Direct


@pytest.fixture(
    autouse=True, params=["direct", *(pytest.param(way, marks=pytest.mark.slow) for way in ("fetched", "joined"))]
)
def way(request, monkeypatch):
    """Every comparison must come out the same, however the two sides' values are brought together."""
    if request.param == "fetched":
        monkeypatch.setattr(Direct, "agrees_on", lambda *_: frozenset())
    elif request.param == "direct":
        monkeypatch.setattr(in_memory, "_REORDERED_IN_CACHE", 0)
    elif request.param == "joined":
        monkeypatch.setattr(index, "BYTES_PER_ROW", 10**15)
    return request.param
