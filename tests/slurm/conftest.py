"""A Slurm for each test, on top of the mount tests' fixtures. Run by tests/slurm/run."""
import runpy
import sys
from pathlib import Path

import pytest

MOUNT_TESTS = Path(__file__).parents[1] / "mount"
sys.path.insert(0, str(MOUNT_TESTS))
shared = runpy.run_path(str(MOUNT_TESTS / "conftest.py"))
globals().update({name: shared[name] for name in (
    "workspace", "private", "binary", "sandbox", "freezable")})


@pytest.fixture
def slurm(sandbox, binary):
    """The cluster sees only the mounts made before it, so name it last among a test's fixtures."""
    from scheduler import Slurm
    return Slurm(sandbox)
