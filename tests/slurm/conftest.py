"""A Slurm for each test, on top of the fixtures that all tests have. Run by tests/slurm/run."""
import pytest


@pytest.fixture
def slurm(sandbox, binary):
    """The cluster sees only the mounts made before it, so name it last among a test's fixtures."""
    from scheduler import Slurm
    return Slurm(sandbox)
