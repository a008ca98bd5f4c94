from tests.compare.conftest import way  # noqa: F401
