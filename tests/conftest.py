"""Fixtures for tests through real mounts. TEST_BUILD_DIR names the build (default: build)."""
import functools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import ROOT, stores, system  # noqa: E402
from harness.flowfs import Flowfs  # noqa: E402
from harness.sandbox import Sandbox  # noqa: E402

# Settings of flowfs, and the ranks and jobs of whatever launched the tests.
FOREIGN_VARIABLES = ("FLOWFS_", "OMPI_", "PMIX_", "PMI_", "PALS_", "FLUX_", "SLURM_", "PBS_",
                     "LSB_")

# A run of the whole suite leaves these cases to --thorough, unless a test has no other.
FURTHER_CASES = [("engine", "sync"), ("cache", "paths"), ("cache", "writeback"), ("who", "root"),
                 ("anyone", "root"), ("options", "-e -i 2"), ("marked", False),
                 ("way", "--libraries=all"), ("darshan", "after"), ("darshan", "linked"),
                 ("further", True)]


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every case of each test")


def pytest_collection_modifyitems(config, items):
    def is_further(item):
        values = item.callspec.params.items() if hasattr(item, "callspec") else ()
        return any(value in FURTHER_CASES for value in values)

    def test_of(item):
        return item.nodeid.partition("[")[0]

    if config.option.thorough or config.option.file_or_dir or config.option.keyword:
        return
    covered = {test_of(item) for item in items if not is_further(item)}
    left_out = [item for item in items if is_further(item) and test_of(item) in covered]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def workspace():
    """A directory that any user can reach, in a mount namespace of this pytest process's own.

    Parallel workers share no namespace, so whatever is left in one is the last test's doing.
    """
    if not os.path.exists("/dev/fuse"):
        system.unavailable("this machine has no /dev/fuse")
    system.enter_mount_namespace()
    os.umask(0o022)
    for name in [name for name in os.environ if name.startswith(FOREIGN_VARIABLES)]:
        del os.environ[name]
    if transport := os.getenv("TEST_TRANSPORT"):
        os.environ["FLOWFS_TRANSPORT"] = transport
    if transport == "ring" and not system.ring_is_on():
        pytest.fail("the fuse module's enable_uring is off: use tests/ring/run", pytrace=False)
    # /tmp is often a tmpfs, which may lack O_DIRECT and user attributes.
    path = Path(tempfile.mkdtemp(prefix="flowfs-", dir=os.getenv("TMPDIR", "/var/tmp"))).resolve()
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def private(workspace):
    """A tmpfs for programs, first on PATH, and for a /dev/fuse that every user may open."""
    path = workspace / "private"
    path.mkdir()
    system.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", path)
    os.environ["PATH"] = f"{path}:{os.environ['PATH']}"
    try:
        try:
            system.cover_fuse_device(path / "fuse", 0o666)
            os.close(os.open("/dev/fuse", os.O_RDWR))
        except OSError as error:
            system.unavailable(f"cannot use /dev/fuse: {error}")
        yield path
    finally:
        system.detach(path)


@pytest.fixture(scope="session")
def binary(private):
    """A copy, since an ordinary user may be shut out of the build directory."""
    return Path(shutil.copy(ROOT / os.getenv("TEST_BUILD_DIR", "build") / "flowfs", private))


@pytest.fixture(scope="session")
def sanitized(binary):
    return b"san_init" in binary.read_bytes()


@pytest.fixture
def sandbox(request, workspace, binary, monkeypatch):
    """The test's working directory. The test fails if it leaves a mount or a process."""
    marker = request.node.get_closest_marker("timeout")
    limit = marker.args[0] if marker else request.config.getoption("timeout")
    box = Sandbox(workspace, float(request.config.getini("timeout") if limit is None else limit))
    for name, value in box.sanitizer_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TMPDIR", str(box.mkdir("tmp", 0o1777)))
    monkeypatch.chdir(box.path)
    yield box
    monkeypatch.undo()
    box.close()


@pytest.fixture
def flowfs(sandbox, binary):
    """flowfs("unmount", path), flowfs.mount(directory, ...), flowfs.run(directory, command)."""
    return Flowfs(sandbox)


@pytest.fixture
def report(flowfs):
    """report(trace, ...) is the JSON of `flowfs report`."""
    return lambda *args: json.loads(flowfs("report", "--json", *args).stdout)


@pytest.fixture
def user_flowfs(flowfs):
    """flowfs as an ordinary user, who mounts through fusermount3."""
    system.require("setpriv", "fusermount3")
    return flowfs.through(*system.AS_NOBODY)


@pytest.fixture
def store(sandbox):
    """An empty backing directory."""
    return sandbox.mkdir("store")


@pytest.fixture
def user_store(sandbox):
    return sandbox.mkdir("user-store", owner=system.NOBODY)


@pytest.fixture
def mount(flowfs, store):
    """mount(*options) shows `store` on another directory."""
    return functools.partial(flowfs.mount, store)


@pytest.fixture
def uring():
    if not system.uring_opcodes():
        pytest.skip("io_uring is forbidden on this machine")


@pytest.fixture(params=["uring", "sync"])
def engine(request):
    if request.param == "uring":
        request.getfixturevalue("uring")
    return request.param


@pytest.fixture(params=["none", "paths", "kernel", "writeback"])
def cache(request):
    return request.param


@pytest.fixture
def ext4(sandbox):
    return stores.ext4(sandbox)


@pytest.fixture
def tmpfs(sandbox):
    return stores.tmpfs(sandbox)


@pytest.fixture
def freezable(sandbox):
    """Inside `with freezable.hung():`, changes under freezable.path hang."""
    return stores.FrozenExt4(sandbox)


@pytest.fixture
def stoppable(sandbox):
    """As freezable, but nearly everything hangs."""
    return stores.StoppedBindfs(sandbox)


@pytest.fixture
def stallable(sandbox):
    """As freezable, but what hangs is whatever needs the disk."""
    return stores.StalledDisk(sandbox)


@pytest.fixture
def leasable(sandbox):
    """As freezable, but only opening leasable.file hangs."""
    return stores.LeasedFile(sandbox)
