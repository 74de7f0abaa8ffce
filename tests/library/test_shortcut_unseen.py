"""What a preloaded library cannot see is said, and ordinary programs raise no such alarm."""
import os
import shutil
import sys

import pytest

from harness import system
from harness.shortcut import compiled, run_in

WRITER = '#include <fcntl.h>\nint main(void) { return write(creat("f", 0644), "data", 4) != 4; }'

# What Go's linker puts into every program.
GO_NOTE = r'''asm(".section .note.go.buildid, \"a\", %note; .balign 4; .long 4, 4, 4;"
                  ".ascii \"Go\\0\\0abcd\"; .previous");'''

# The C library's own handle leads past every wrapper.
RAW = "import ctypes, time\nraw = ctypes.CDLL('libc.so.6')\n"


def unseen(flowfs, store, command, **fields):
    """The one record, which the summary and the report must put among their first lines."""
    run = run_in(flowfs, store, command)
    record = run.trace.one("unseen")
    assert record == record | fields
    for text in run.stderr, flowfs("report", run.trace_path).stdout:
        assert "--shortcut" in " ".join(text.splitlines()[:12]), text
    return record


@pytest.mark.parametrize("start", [
    ["sh", "-c", '"$0"; true'], ["env"],
    system.python("os.waitpid(os.posix_spawn(sys.argv[1], ['x'], os.environ), 0)"),
    system.python("import subprocess; subprocess.run(sys.argv[1])")],
    ids=["shell", "exec", "spawn", "vfork"])
def test_a_static_program(flowfs, sandbox, store, start):
    program = compiled(sandbox.path / "static", "-static", source=WRITER)
    unseen(flowfs, store, [*start, program], reason="no_library", comm="static")
    assert (store / "f").read_text() == "data"


def test_a_setuid_program(flowfs, private, store, sandbox):
    program = compiled(private / "setuid", source=WRITER)
    sandbox.defer(program.unlink)
    os.chown(program, system.NOBODY, -1)
    program.chmod(0o4755)
    store.chmod(0o777)
    unseen(flowfs, store, [program], reason="no_library", comm="setuid")
    assert (store / "f").stat().st_uid == system.NOBODY


def test_a_program_that_is_marked_as_gos(flowfs, sandbox, store):
    program = compiled(sandbox.path / "gopher", source=f"{GO_NOTE}\n{WRITER}")
    unseen(flowfs, store, [program], reason="raw_calls", comm="gopher")


@pytest.mark.parametrize("clear", [["env", "-i"], ["env", "-u", "LD_PRELOAD"]], ids=" ".join)
def test_a_cleared_environment(flowfs, store, clear):
    unseen(flowfs, store, [*clear, shutil.which("touch"), "f"], reason="no_library", comm="touch")
    assert (store / "f").exists()


def test_offsets_are_right_after_an_unseen_program_has_moved_them(flowfs, store):
    trace = run_in(flowfs, store, ["sh", "-c", "exec >f; echo a; env -i /bin/echo b; echo c"]).trace
    assert sorted(record["offset"] for record in trace.ops("write")) == [0, 4]


def test_a_mapping(flowfs, store):
    (store / "f").write_text("data")
    code = "for _ in range(3): mmap.mmap(os.open('f', os.O_RDWR), 4)[:] = b'more'"
    record = unseen(flowfs, store, system.python(code), reason="mapping")
    assert record["path"].endswith("/f") and (store / "f").read_text() == "more"


def test_io_uring(flowfs, store, uring):
    system.require("fio")
    unseen(flowfs, store, ["fio", "--name=f", "--thread", "--ioengine=io_uring", "--rw=write",
                           "--size=64k"], reason="io_uring")


@pytest.mark.parametrize("code", [
    "fd = os.open('f', os.O_WRONLY | os.O_CREAT); raw.write(fd, b'data', 4); os.close(fd)",
    "raw.write(raw.creat(b'f', 0o644), b'data', 4); time.sleep(0.05)"], ids=["write", "open"])
def test_calls_past_the_wrappers(flowfs, store, code):
    record = unseen(flowfs, store, system.python(RAW + code), reason="raw_calls")
    assert record["path"].endswith("/f") and (store / "f").read_text() == "data"


def test_a_program_that_forbids_itself_our_calls_runs_on(flowfs, sandbox, store):
    program = compiled(sandbox.path / "strict", source="""
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        int main(void) {
            int fd = creat("f", 0644);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
            write(1, "done", 4);
            write(fd, "data", 4);
            syscall(SYS_exit, 0);
        }""")
    run = run_in(flowfs, store, [program])
    assert (run.stdout, (store / "f").read_text()) == ("done", "data")
    assert run.trace.one("unseen", comm="strict")


def test_ordinary_programs_raise_no_alarm(flowfs, store):
    """The differential test asks the same of each of its programs."""
    script = """
        echo a >f; cat f f | sort >g; cp -a g h; ls -lR >list 2>&1; find . -name f -exec wc {} +
        ls none 2>errors; ./none 2>>errors; locale >/dev/null; id >/dev/null; ldd /bin/sh >libs
        "$0" -c 'import ctypes.util, multiprocessing, subprocess, uuid
ctypes.util.find_library("m"); subprocess.run("date >date", shell=True)
multiprocessing.Pool(2).map(abs, [1, 2])'
        "$@" sh -c 'echo rank >>ranks'"""
    run = run_in(flowfs, store, ["bash", "-c", script, sys.executable, *system.mpirun(2)])
    assert not run.trace.select("unseen") and run.trace.bytes_moved("write", path="/ranks") == 10
