"""Signals sent to `flowfs run`, and to all of a job."""
import os
import signal
import time
from pathlib import Path

import pytest

from harness import PATIENCE, system
from harness.faults import read_until

CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})

# Prints each signal that it gets. SIGRTMAX is the last, and it then writes through the mount.
LISTENER = """
import signal
signal.signal(signal.SIGUSR1, print)
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("ready", flush=True)
while (number := signal.sigwait(signal.valid_signals())) != signal.SIGRTMAX:
    print(int(number), flush=True)
open(sys.argv[1], "w").write("saved")
"""


def listen(flowfs, store, *options):
    run = flowfs.start(store, system.python(LISTENER, store / "f"), *options,
                       start_new_session=True)
    read_until(run.process.stdout, "ready\n")
    return run


def job_of(run, flowfs):
    launcher = run.process.pid
    children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    daemon = int(flowfs("status", run.source).stdout.split("pid ")[1].split(",")[0])
    return [launcher, daemon, *map(int, children)]


@pytest.mark.parametrize("to", ["launcher", "group", "job"])
def test_every_signal_reaches_the_command_once(flowfs, store, to):
    run = listen(flowfs, store)
    pids = {"launcher": [run.process.pid], "group": [-run.process.pid],
            "job": job_of(run, flowfs)[::-1]}[to]
    for number in CATCHABLE[:-1]:
        for pid in pids:
            os.kill(pid, number)
        assert read_until(run.process.stdout, "\n") == f"{int(number)}\n"
    run.process.send_signal(CATCHABLE[-1])
    assert run.finish(0).stdout == "" and (store / "f").read_text() == "saved"
    assert run.trace.op("write")["ret"] == 5


def test_sigusr1_logs_the_status_and_spares_a_command_that_knows_nothing_of_it(flowfs, store):
    run = flowfs.start(store, ["sh", "-c", "echo ready; read _"])
    read_until(run.process.stdout, "ready\n")
    run.process.send_signal(signal.SIGUSR1)
    read_until(run.process.stderr, "In flight")
    run.finish(0, "\n")


def test_kill_after_ends_a_command_that_takes_too_long(flowfs, store):
    run = listen(flowfs, store, "--kill-after", "500ms")
    start = time.monotonic()
    run.process.terminate()
    assert "--kill-after" in run.finish(128 + signal.SIGKILL).stderr
    assert time.monotonic() - start >= 0.5


@pytest.mark.parametrize("environment, status", [([], 137), (["SLURM_JOB_ID=1"], 0)])
def test_a_repeated_signal_kills_unless_a_scheduler_may_have_sent_it(flowfs, store, environment,
                                                                     status):
    run = listen(flowfs.through("env", *environment), store)
    for sent in signal.SIGTERM, signal.SIGTERM, signal.SIGRTMAX:
        run.process.send_signal(sent)
        time.sleep(0.5)
    run.finish(status)


def test_run_stops_and_continues_with_its_command(flowfs, store):
    run = flowfs.start(store, ["sh", "-c", "echo $$; read _"], process_group=0)
    both = [run.process.pid, int(run.process.stdout.readline())]
    run.process.send_signal(signal.SIGTSTP)
    system.wait_until(lambda: all(system.thread_states(pid) == {"T"} for pid in both), "the stop")
    run.process.send_signal(signal.SIGCONT)
    run.finish(0, "\n")


def test_run_ends_though_its_output_lies_on_the_hung_store(flowfs, sandbox, stoppable):
    script = f'exec >{stoppable.path}/out 2>&1; exec "$@"'
    command = system.python("open('started', 'w'); input(); os.listdir('point')")
    run = flowfs.through("sh", "-c", script, "-").start(
        stoppable.path, command, "--timeout", "500ms", "--on-timeout", "abort",
        "--mountpoint", "point")
    system.wait_until(Path("started").exists, "the command")
    with stoppable.hung():
        print(file=run.process.stdin, flush=True)
        assert run.process.wait(PATIENCE) == 124
