"""One Debian 11 guest, with the portable file and real NFS, serves all of these tests.

TEST_GUEST_KERNEL=bookworm boots Linux 6.1 in place of 5.10. TEST_BUILD_DIR names another build.
TEST_GUEST_FILES names a directory of programs for Debian 11, such as `ior`, to put on its PATH.
A warning or oops of a guest's kernel fails the test in which it comes.
"""
import base64
import contextlib
import functools
import itertools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
LIFE_S = 1800
USER = 1000


class Guest:
    def __init__(self, process, console):
        self.process = process
        self.console = console
        self.numbers = itertools.count()
        self.answer()

    def answer(self):
        for line in self.process.stdout:
            if line.startswith("= "):
                status, _, output = line[2:].partition(" ")
                return int(status), base64.b64decode(output).decode(errors="backslashreplace")
            print(line, end="")
        self.check_console()
        pytest.fail("the guest has ended", pytrace=False)

    def check_console(self):
        """Fails if the kernel has warned or oopsed since the last call."""
        found = subprocess.run([HERE / "check-console"], input=self.console.read(),
                               stdout=subprocess.PIPE)
        if found.returncode:
            pytest.fail("the guest's kernel warned or oopsed:\n"
                        + found.stdout.decode(errors="replace"), pytrace=False)

    def attempt(self, script, uid=USER, seconds=240):
        """Runs a bash script under `set -e`, and returns its status and output."""
        print(uid, seconds, base64.b64encode(script.encode()).decode(), file=self.process.stdin,
              flush=True)
        status, output = self.answer()
        print(f"$ {script[-600:]}\n{output[-3000:]}[{status}]")
        return status, output

    def run(self, script, **options):
        status, output = self.attempt(script, **options)
        assert status == 0, output
        return output

    def as_root(self, script):
        return self.run(f". /opt/rig/nfs.sh; {script}", uid=0)

    def records(self, trace, pattern):
        """The records with a match for PATTERN. A whole trace is slow to fetch."""
        return [json.loads(line)
                for line in self.run(f"grep -Eh '{pattern}' {trace} || true").splitlines()]

    def assert_nothing_is_left(self):
        self.run("""
            left() { grep fuse.flowfs /proc/mounts || pgrep -a -r R,S,D,T 'flowfs|fusermount'; }
            while left >/dev/null && ((SECONDS < 60)); do sleep 0.5; done
            ! left""")


@contextlib.contextmanager
def boot(kernel, userland, more_files=()):
    flowfs = HERE.parents[1] / os.getenv("TEST_BUILD_DIR", "build-portable") / "flowfs"
    assert flowfs.exists(), "run tools/portable first"
    files = [flowfs, HERE / "nfs.sh", HERE / "probes.py", HERE / "shared_file.py",
             HERE / "mpi_io_job.py", *filter(None, [shutil.which("ior")])]
    if extra := os.getenv("TEST_GUEST_FILES"):
        given = {file.name: file for file in Path(extra).iterdir()}
        files = [file for file in files if Path(file).name not in given] + [*given.values()]
    arguments = ["-k", kernel, "-u", userland, "-t", str(LIFE_S),
                 *(f"-f{file}" for file in [*files, *more_files]), HERE / "agent.sh"]
    with tempfile.NamedTemporaryFile() as console, subprocess.Popen(
            [HERE / "boot", "-l", console.name, *arguments], stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, text=True, errors="replace") as process:
        try:
            yield (guest := Guest(process, console))
        finally:
            if process.poll() is None:
                process.communicate("end\n")
        guest.check_console()


@pytest.fixture(autouse=True)
def quiet_kernel(request):
    """It is set up before the test's other fixtures, so it sees what their teardown causes."""
    guest = request.getfixturevalue("guest") if "guest" in request.fixturenames else None
    yield
    if guest:
        guest.check_console()


@pytest.fixture(scope="session")
def guest():
    with boot(os.getenv("TEST_GUEST_KERNEL", "bullseye"), "bullseye") as guest:
        guest.as_root("nfs_up")
        yield guest


@pytest.fixture
def name(guest):
    """A new directory of the user's, in the export and in /tmp. The test must leave no mount."""
    name = f"test-{next(guest.numbers)}"
    guest.run(f"mkdir /srv/e/{name} /tmp/{name}")
    yield name
    guest.as_root("thaw")
    guest.assert_nothing_is_left()


@functools.cache
def ior_runs(guest):
    return guest.attempt("ldd /opt/rig/ior >/tmp/ldd 2>&1; ! grep 'not found' /tmp/ldd")[0] == 0


@pytest.fixture(params=["python", "ior"])
def job(request, guest):
    """job(file, iterations) is an MPI job of two ranks that checks its data."""
    mpirun = ("mpirun.openmpi --oversubscribe --bind-to none --mca plm isolated --mca pml ob1 "
              "--mca btl self,vader --mca mpi_yield_when_idle 1 -n 2")
    if request.param == "ior":
        if not ior_runs(guest):
            pytest.skip("ior is not on PATH in the guest, or lacks a library there")
        return lambda file, iterations: (
            f"{mpirun} ior -w -r -W -R -C -e -k -G 7 -t 64k -b 1m -i {iterations} -o {file}")
    return lambda file, iterations: f"{mpirun} python3 /opt/rig/shared_file.py {file} {iterations}"
