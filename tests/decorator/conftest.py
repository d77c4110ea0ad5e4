import pytest

from tests.support.libraries import OUTPUT


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(OUTPUT / "cache"))
    monkeypatch.setenv("CXXFLAGS", "-O0")
