import signal

import pytest


@pytest.fixture(scope="session", autouse=True)
def _empty_code_cache(tmp_path_factory):
    """Tests neither rely on the user's cache of machine code nor add to it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONGEAL_CACHE_DIR", str(tmp_path_factory.mktemp("code-cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_raises():
    """A shell's background job starts with SIGINT ignored, and a test of Ctrl-C would hang."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
