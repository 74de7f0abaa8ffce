"""flowfs's own file and libraries lie on the store that hangs, as ~/bin/flowfs does on NFS."""
import errno
import os
import re
import shutil
import signal

import pytest

from harness import PATIENCE, ROOT, faults, system
from harness.faults import ENDING, RECOVERY, WRITER, read_until, within
from harness.flowfs import Flowfs
from harness.trace import Trace


@pytest.fixture(params=["dynamic", "portable"])
def installed(request, sandbox, binary, stoppable):
    """For a user who may lock no memory, with every library and the time zone beside it."""
    prefix = stoppable.path.parent / "prefix"
    prefix.mkdir()
    if request.param == "portable":
        binary = ROOT / "build-portable/flowfs"
        if not binary.exists():
            pytest.skip("build-portable has not been built")
    shutil.copy(binary, prefix)
    for library in re.findall(r"=> (/\S+)", system.run("ldd", binary, status=None).stdout):
        shutil.copy(library, prefix)
    (prefix / "zone").touch()
    os.chown(stoppable.path, system.NOBODY, system.NOBODY)

    flowfs = Flowfs(sandbox, [*system.AS_NOBODY, "prlimit", "--memlock=0", "env",
                              f"LD_LIBRARY_PATH={prefix}", f"TZ=:{prefix}/zone"])
    flowfs.command[-1] = prefix / "flowfs"
    return flowfs


def start(installed, store, *options):
    """Returns once the store hangs, and the kernel has dropped all that it can of flowfs."""
    run = installed.start(store.path, ["env", "-u", "LD_LIBRARY_PATH", "-u", "TZ",
                                       *system.python(WRITER, store.path / "f")], *options)
    read_until(run.process.stdout, "ready\n")
    for file in installed.command[-1].parent.iterdir():
        # Opening a file of this store drops its pages, the mapped ones too.
        file.open().close()
    store.hang()
    return run


@pytest.mark.parametrize("namespace", ["host", "private"])
@pytest.mark.parametrize("action", ["fail", "abort"])
def test_the_hang_is_named_and_the_run_ends(installed, stoppable, action, namespace):
    run = start(installed, stoppable, "--timeout", "1s", "--on-timeout", action,
                "--namespace", namespace)
    with within(1 + ENDING):
        output, errors = run.process.communicate("\n", timeout=PATIENCE)
    assert run.process.returncode == 124 and "operation 'write' timed out" in errors
    assert action == "abort" or int(output) == errno.ETIMEDOUT
    assert "0 records dropped" in errors and run.trace.footer and stoppable.is_hung
    stoppable.thaw()
    faults.wait_for_unmount(stoppable.path)


def test_the_guardian_frees_the_callers(installed, stoppable):
    run = start(installed, stoppable, "--slow", "50ms")
    faults.proceed(run.process)
    read_until(run.process.stderr, "'write'")
    header = system.wait_until(lambda: Trace(run.trace_path, live=True).select("header"), "a trace")
    with within(RECOVERY):
        os.kill(header[0]["pid"], signal.SIGKILL)
        errors = run.process.communicate(timeout=PATIENCE)[1]
    assert run.process.returncode == 125 and "died" in errors and stoppable.is_hung
    stoppable.thaw()
    faults.wait_for_unmount(stoppable.path)
