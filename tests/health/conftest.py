from tests.nightly.conftest import pauses, receiver  # noqa: F401
