import pytest


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", "12")
