"""`scripts/test` builds the bundle from the crate beside this file, and names it to the tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
TIMEOUT_S = 300


@pytest.fixture(scope="session")
def bundle():
    if "OPSMITH_TEST_BUNDLE" not in os.environ:
        pytest.exit("OPSMITH_TEST_BUNDLE is not set; run these tests through scripts/test")
    return Path(os.environ["OPSMITH_TEST_BUNDLE"]).resolve()


@pytest.fixture(scope="session")
def run_program():
    """Runs a file of `programs/` in a fresh process. It passes if its own assertions do."""

    def run(name, *args):
        environment = {**os.environ, "PYTHONPATH": str(TESTS.parent / "src")}
        command = [sys.executable, TESTS / "programs" / name, *args]
        subprocess.run(command, env=environment, timeout=TIMEOUT_S, check=True)

    return run
