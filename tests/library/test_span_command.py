"""flowfs span."""
import os
import signal
from pathlib import Path

import pytest

from harness import system
from harness.library import around, stacks


def span(name, *command):
    return ["flowfs", "span", name, "--", *command]


def test_it_encloses_the_command_and_its_children(flowfs, store):
    script = f"mkdir {store}/a; flowfs span inner -- sh -c 'mkdir {store}/b; cat; exit 3'"
    run = flowfs.start(store, span("outer", "sh", "-c", script)).finish(3, input="passed on")
    trace = run.trace
    assert run.stdout == "passed on" and stacks(trace) == ["outer", "outer/inner"]
    assert around(trace, trace.op("mkdir", path="/a")) == ["outer"]
    assert around(trace, trace.op("mkdir", path="/b")) == ["outer", "inner"]
    assert trace.one("span", name="inner", comp="command", text_program="sh", int_status=3)


def test_without_a_daemon_it_is_the_command(flowfs, sandbox):
    process = sandbox.spawn(*span("s", "sh", "-c", 'echo $$ "$@"; exit 7', "-", "--help", "--"))
    assert process.communicate()[0] == f"{process.pid} --help --\n" and process.returncode == 7
    gone = flowfs.through("env", "FLOWFS_SPANS=flowfs-test-of-a-daemon-that-has-gone")
    assert gone("span", "s", "--", "echo", "ran").stdout == "ran\n"


def test_a_death_by_signal_is_passed_up(flowfs, store):
    code = "import subprocess; print(subprocess.run(sys.argv[1:]).returncode)"
    run = flowfs.run(store, system.python(code, *span("s", "sh", "-c", "kill -INT $$; sleep 9")),
                     preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert run.stdout == "-2\n" and run.trace.one("span", int_status=130)


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 9), (signal.SIGKILL, 137)])
def test_a_signal_reaches_the_command(flowfs, store, number, status):
    code = """import signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(9))
print(os.getppid(), flush=True)
while True:
    time.sleep(0.05)"""
    run = flowfs.start(store, span("s", *system.python(code)))
    os.kill(int(run.process.stdout.readline()), number)
    assert run.finish(status).trace.one("span", name="s").get("open", False) == (status == 137)


def test_mistakes_are_named(flowfs, store):
    for words in ["s"], ["s", "true"], ["s", "--"], ["--", "true"], ["", "--", "true"]:
        assert "needs a name and a command" in flowfs("span", *words, status=125).stderr
    assert "'soon'" in flowfs("span", "--timeout", "soon", "s", "--", "true", status=125).stderr
    assert "cannot run 'no-such'" in flowfs.run(store, span("s", "no-such"), status=127).stderr
    Path("file").touch()
    assert "Not a directory" in flowfs("library", "file/prefix", status=1).stderr
