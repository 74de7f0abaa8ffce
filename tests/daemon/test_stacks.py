"""Whoever waits for too long gets its stack, and the line of its own code is named."""
import os
import re
import shutil
import signal
import struct
from pathlib import Path

import pytest

from harness import system
from harness.faults import SLACK, read_until, wait_for_exit
from harness.shortcut import compiled
from harness.three_writes import C, FORTRAN, build, own_frames
from harness.trace import Trace

DEADLINE = ["--timeout", "1s"]
SECOND_WRITE = [*DEADLINE, "--on-timeout", "abort", "--inject", "op=write,after=1,delay=60s"]
WAYS = {"mount": [], "shortcut": ["--shortcut"], "private": ["--namespace", "private"]}


@pytest.fixture(scope="session")
def plain(workspace):
    """The program at -O0, and its frames."""
    program = workspace / f"three_writes-{os.getpid()}"
    return program, build(program, C, "-O0")


def hang(flowfs, store, command, *options):
    run = flowfs.run(store, [*command, store / "f"], *SECOND_WRITE, *options, status=124)
    return run, run.trace.select("timeout")[0]


def start_at_gate(flowfs, store, command, *options, count=1):
    gate = flowfs.sandbox.name("gate")
    run = flowfs.start(store, ["env", f"GATE={gate}", *command], *options)
    read_until(run.process.stdout, "ready\n" * count)
    return run, gate


@pytest.mark.parametrize("source, flags, way, further", [
    (C, "-O0", "mount", False), (C, "-O2", "shortcut", False), (FORTRAN, "-O0", "shortcut", False),
    (FORTRAN, "-O2", "private", False), (C, "-O0", "shortcut", True), (C, "-O2", "private", True),
    (C, "-O2 -fno-omit-frame-pointer -fno-inline -no-pie", "mount", True),
    (C, "-O0 -static", "mount", True), (FORTRAN, "-O0", "mount", True)],
    ids=lambda value: value.suffix if isinstance(value, Path) else None)
def test_of_three_writes_the_one_that_hung_is_named(user_flowfs, user_store, sandbox, source, flags,
                                                    way, further):
    program = sandbox.name("program")
    frames = build(program, source, *flags.split())
    run, timeout = hang(user_flowfs, user_store, [program], *WAYS[way])
    assert own_frames(timeout) == frames and "stack_note" not in timeout
    assert re.search(rf"'write' timed out .*; called from {re.escape(frames[0])}\n", run.stderr)


def test_reports_show_like_stacks_once(flowfs, report, sandbox, store, plain):
    program, frames = plain
    other = sandbox.name("other")
    other_frames = build(other, FORTRAN, "-O0")
    ranks = f"for r in 0 1 2; do PMI_RANK=$r {program} $0$r & done; PMI_RANK=3 {other} $0; wait"
    run = flowfs.run(store, ["sh", "-c", ranks, store / "f"], *DEADLINE, "--slow", "700ms",
                     *(f"--inject=op=write,rank={rank},after=1,count=1,delay=60s"
                       for rank in range(4)), status=124)
    incident, = report(run.trace_path)["incidents"]
    assert [(group["ranks"], own_frames(group)) for group in incident["stacks"]] == [
        ([0, 1, 2], frames), ([3], other_frames)]
    text = " ".join(flowfs("report", run.trace_path).stdout.split())
    assert text.count(frames[0]) == 1
    assert re.search(rf"Stack ranks 0-2: pwrite \S+ < {re.escape(' < '.join(frames))} Stack", text)

    slow = run.trace.one("slow", rank=3)
    assert own_frames(slow) == other_frames
    story = flowfs("report", "--flow", slow["flow"], run.trace_path).stdout
    assert f"> {other_frames[0]}\n" in story and f"  {other_frames[1]}\n" in story


LIBRARY_CALLERS = {
    "gfortran": ("f90", """module state
        contains
        subroutine save()
          write(10) 1; flush(10)
          write(10) 2; flush(10)
        end subroutine
        end module
        character(999) name; call get_command_argument(1, name)
        open(10, file=name, access='stream'); call go()
        contains
        subroutine go(); use state; call save(); end subroutine
        end""", ["save (caller.f90:5)", "go (caller.f90:11)"]),
    "g++": ("cc", """#include <fstream>
        namespace sim { struct State { void save(std::ofstream &out) {
            out << 1 << std::endl;
            out << 2 << std::endl;
            out << 3 << std::endl; } }; }
        int main(int, char **argv) { std::ofstream out(argv[1]); sim::State().save(out); }
        """, ["sim::State::save (caller.cc:4)", "main (caller.cc:6)"]),
}


@pytest.mark.parametrize("compiler, further", [("gfortran", False), ("g++", True)])
def test_frames_of_a_runtime_are_passed_over(flowfs, sandbox, store, compiler, further):
    system.require(compiler)
    suffix, text, frames = LIBRARY_CALLERS[compiler]
    source = sandbox.mkdir("source") / f"caller.{suffix}"
    source.write_text(text)
    system.run(compiler, "-g", "-O1", source, "-o", "caller", cwd=source.parent)
    assert own_frames(hang(flowfs, store, [source.with_name("caller")])[1]) == frames


def test_without_symbols_there_is_an_address_and_a_debug_file_has_the_lines(flowfs, sandbox, store,
                                                                            plain):
    program, frames = plain
    bare, debug = store / "bare", store / "bare.debug"
    system.run("objcopy", "--only-keep-debug", program, debug)
    system.run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program, bare)
    run, timeout = hang(flowfs, store, [bare])
    assert own_frames(timeout) == frames
    # Both lay under the mount, and were read beneath it.
    assert not run.trace.select("op", path="/bare.debug")
    assert not run.trace.select("process", comm="flowfs-unwinder")

    debug.unlink()
    _, timeout = hang(flowfs, store, [bare])
    addresses = [frame.removeprefix("bare+") for frame in own_frames(timeout)]
    places = system.run("addr2line", "-s", "-e", program, *addresses).stdout.splitlines()
    assert [place.split()[0] for place in places] == [frame[6:-1] for frame in frames]


def test_a_program_that_has_been_replaced(flowfs, sandbox, store, plain):
    program = Path(shutil.copy(plain[0], sandbox.name("program")))
    run, gate = start_at_gate(flowfs, store, [program, store / "f"], *SECOND_WRITE)
    program.unlink()
    shutil.copy("/bin/true", program)
    gate.touch()
    assert own_frames(run.finish(124).trace.one("timeout")) == plain[1]


@pytest.mark.parametrize("way, further", [("mount", False), ("shortcut", True)])
def test_a_program_on_the_hung_store_delays_nobody(flowfs, sandbox, stoppable, plain, way, further):
    """Its own stack ends at an address, and that of a program elsewhere is whole."""
    top = stoppable.path
    shutil.copy(plain[0], top / "stored")
    both = f"{top}/stored {top}/f & {plain[0]} {top}/g; wait"
    run, gate = start_at_gate(flowfs, top, ["sh", "-c", both], *WAYS[way], "--timeout", "2s",
                              "--on-timeout", "warn", count=2)

    def timeouts():
        found = Trace(run.trace_path, live=True).select("timeout", op="write", offset=4096)
        return len(found) == 2 and sorted(found, key=lambda record: record["path"])

    with stoppable.hung():
        gate.touch()
        stored, elsewhere = system.wait_until(timeouts, "both timeouts")
    run.finish()
    assert own_frames(elsewhere) == plain[1]
    assert own_frames(stored)[0].startswith("stored+0x")
    assert stored["stack_note"] == "stored could not be read in time"
    assert max(r["age_ns"] - r["deadline_ns"] for r in (stored, elsewhere)) < 100e6 * SLACK


def test_two_hundred_callers_get_their_stacks_and_their_deadlines(flowfs, store, plain):
    run, gate = start_at_gate(flowfs, store, [plain[0], store / "f", 200], "--timeout",
                              "4s", "--inject", "op=write,after=200,count=200,delay=60s",
                              count=200)
    gate.touch()
    timeouts = run.finish(124).trace.select("timeout")
    assert [own_frames(record) for record in timeouts] == [plain[1]] * 200
    assert max(r["age_ns"] - r["deadline_ns"] for r in timeouts) < 100e6 * SLACK


def test_a_blocked_thread(flowfs, store, freezable, plain):
    run, gate = start_at_gate(flowfs, store, [plain[0], freezable.path / "f"], "--timeout",
                              "2s")
    with freezable.hung():
        gate.touch()
        said = read_until(run.process.stderr, "; called from")
    assert own_frames(run.finish(124).trace.one("blocked")) == plain[1]
    assert "past its deadline" in said and f"; called from {plain[1][0]}\n" in said


@pytest.mark.parametrize("wait", ["sleep(60)", "for (;;)"])
def test_a_span_is_found_where_it_is_at_its_deadline(flowfs, sandbox, store, wait):
    program = compiled(sandbox.name("program"), "-g", "-ldl", source=f"""
        #include <dlfcn.h>
        void stay(void) {{ {wait}; }}
        int main(void) {{
            ((void (*)(char *, char *))dlsym(0, "flowfs_begin"))("cpu", "step");
            ((void (*)(double))dlsym(0, "flowfs_deadline"))(1.6);
            usleep(1000000);
            stay();
        }}""")
    run = flowfs.run(store, [program], "--shortcut", "--on-timeout", "abort", status=124)
    timeout = run.trace.one("timeout")
    if "could not be sampled" in timeout.get("stack_note", "") and wait == "for (;;)":
        pytest.skip("perf events are forbidden on this machine")
    assert own_frames(timeout) == ["stay (<stdin>:3)", "main (<stdin>:8)"]


def test_without_the_right_to_read_the_process(user_flowfs, sandbox, user_store, report):
    program = compiled(sandbox.name("program"), source="""
        #include <sys/prctl.h>
        int main(int argc, char **argv) {
            int fd = creat(argv[1], 0644);
            prctl(PR_SET_DUMPABLE, 0);
            return write(fd, "1", 1) + write(fd, "2", 1);
        }""")
    run, timeout = hang(user_flowfs, user_store, [program], "--namespace", "host")
    assert "stack" not in timeout and "ptrace" in timeout["stack_note"]
    lines = report(run.trace_path)["incidents"][0]["lines"]
    assert {"label": "Stack", "text": f"unknown: {timeout['stack_note']}"} in lines


def test_root_reads_another_user_s_program_as_that_user(flowfs, sandbox, user_store, plain):
    hidden = sandbox.name("hidden")
    system.run("objcopy", "--only-keep-debug", plain[0], f"{hidden}.debug")
    system.run("objcopy", "--strip-debug", f"--add-gnu-debuglink={hidden}.debug", plain[0], hidden)
    os.chmod(f"{hidden}.debug", 0o600)
    _, timeout = hang(flowfs, user_store, [*system.AS_NOBODY, hidden], "--allow-other")
    assert own_frames(timeout)[0].startswith(f"dump ({hidden.name}+0x")


def test_damaged_files_and_dead_unwinders_cost_only_their_own_stacks(mount, sandbox, plain):
    mounted = mount(*DEADLINE, "--inject", "op=write,path=f*,delay=60s")

    def stack_of(program, name):
        process = sandbox.spawn(program, mounted / name)
        timeout = mounted.wait_for("timeout", path=f"/{name}.0")
        process.kill()
        return timeout

    def children(pid):
        return [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]

    # The loader needs neither the sections' headers nor the debugging information.
    image = bytearray(plain[0].read_bytes())
    headers, = struct.unpack_from("Q", image, 0x28)
    for at in range(headers - 4000, len(image), 7):
        image[at] ^= 0xa5
    damaged = sandbox.name("damaged")
    damaged.write_bytes(image)
    damaged.chmod(0o755)
    _, keeper = children(mounted.pid)
    assert children(keeper) == []
    assert damaged.name in "".join(stack_of(damaged, "f1")["stack"])

    for unwinder in children(keeper):
        os.kill(unwinder, signal.SIGSEGV)
    assert "dump (" in "".join(stack_of(plain[0], "f2")["stack"])
    left = [keeper, *children(keeper)]
    mounted.flowfs("inject", mounted.path, "--clear")
    mounted.unmount()
    for pid in left:
        wait_for_exit(pid)
