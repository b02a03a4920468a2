import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from xaipaper.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def real_data():
    if "XAIPAPER_TEST_DATA" not in os.environ:
        pytest.skip("needs third-party data: set XAIPAPER_TEST_DATA to its folder")
    return Path(os.environ["XAIPAPER_TEST_DATA"])


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command line in an empty folder, and returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XAIPAPER_CACHE", raising=False)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["xaipaper", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    return run
