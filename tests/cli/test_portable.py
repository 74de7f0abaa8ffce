"""The builds of tools/portable and tools/build-old, with only the system calls of Linux 4.18."""
import os
import re
import shutil

import pytest

from harness import ROOT, system
from harness.library import flags_of, stacks

OLD_CALLS = [*system.REFUSING, "new"]


def built(name):
    path = ROOT / name / "flowfs"
    if not path.exists():
        pytest.skip(f"{name} has not been built")
    return path


@pytest.fixture(params=["build-portable", "build-old"])
def old(request, user_flowfs, sandbox):
    """That build, for an ordinary user, behind a fusermount3 such as a prefix has."""
    prefix = sandbox.mkdir("prefix")
    shutil.copy(built(request.param), prefix)
    if request.param == "build-old":
        for library in (ROOT / "build-sysroot/lib").glob("*.so.?"):
            shutil.copy(library, prefix)
    (prefix / "fusermount3").write_text("#!/bin/sh\necho not setuid >&2; exit 1\n")
    (prefix / "fusermount3").chmod(0o755)
    program = user_flowfs.through("env", f"PATH={prefix}:{os.environ['PATH']}", *OLD_CALLS)
    program.command[-1:] = ["env", f"LD_LIBRARY_PATH={prefix}", "flowfs"]
    return program


def test_the_portable_file_loads_nothing():
    headers = system.run("readelf", "-ld", built("build-portable")).stdout
    assert "LOAD" in headers and not re.search("INTERP|NEEDED", headers)


def test_the_old_build_needs_no_newer_c_library():
    symbols = system.run("readelf", "-V", built("build-old")).stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 28


@pytest.mark.parametrize("namespace", ["host", "private"])
def test_a_job_is_traced(old, user_store, namespace):
    run = old.run(user_store, ["sh", "-c", f"cd {user_store}; echo hi >f; cat f; ls"],
                  "--namespace", namespace)
    assert run.stdout == "hi\nf\n" and (user_store / "f").read_text() == "hi\n"
    assert "using the sync engine" in run.stderr
    assert run.trace.op("write")["size"] == 3


def test_a_real_hang_is_named(old, freezable):
    freezable.path.chmod(0o777)
    with freezable.hung():
        run = old.run(freezable.path, ["mkdir", freezable.path / "d"], "--timeout", "500ms",
                      status=124)
    assert "operation 'mkdir' timed out" in run.stderr
    assert "ETIMEDOUT" in run.trace_path.read_text()


@pytest.mark.parametrize("namespace", ["host", "private"])
def test_the_shortcut_is_taken(old, user_store, namespace):
    run = old.run(user_store, ["sh", "-c", f"cd {user_store}; echo hi >f; head f"],
                  "--shortcut", "--namespace", namespace)
    assert run.stdout == (user_store / "f").read_text() == "hi\n"
    assert run.trace.op("write", via="shortcut") and run.trace.ops("read", via="shortcut")


def test_the_carried_library_suits_an_old_system(sandbox):
    system.run(built("build-portable"), "library", "prefix")
    text = system.run("readelf", "-dV", "--dyn-syms", "-W", "prefix/lib/libflowfs.so").stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", text))) <= 28
    needed = set(re.findall(r"NEEDED.*\[(lib\w+)", text))
    assert "libc" in needed and needed <= {"libc", "libdl", "libpthread", "libgcc_s"}
    assert not re.search(r"PATH|GLOBAL.* (g?elf_|ZSTD|inflate)", text)


def test_spans_are_recorded(old, user_store):
    prefix = old.sandbox.mkdir("library", owner=system.NOBODY)
    old("library", prefix)
    system.run("cc", "-finstrument-functions", "-xc", "-", input="int main() {}",
               *flags_of(prefix / "lib/pkgconfig/flowfs.pc"))
    script = f"./a.out; cd {prefix}/share/flowfs/python; /usr/bin/python3 -Bc " \
        "'import flowfs; f = flowfs.span(\"f\")(int); repr(f); isinstance(0, f) and f()'"
    run = old.run(user_store, ["flowfs", "span", "job", "--", "sh", "-c", script])
    assert stacks(run.trace) == ["job", "job/f", "job/main"]
