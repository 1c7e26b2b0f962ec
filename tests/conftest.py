import pytest


@pytest.fixture(scope="session", autouse=True)
def _empty_code_cache(tmp_path_factory):
    """Tests neither rely on the user's cache of machine code nor add to it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONGEAL_CACHE_DIR", str(tmp_path_factory.mktemp("code-cache")))
        yield
