"""run --fail-open: whatever keeps flowfs from starting, the command runs as if it were alone."""
import os
import signal
from pathlib import Path

import pytest

from harness import faults, system

# All that a command inherits. The first line goes to a file, to count the runs.
WITNESS = ["sh", "-c", """echo ran >>runs; cat; pwd; umask; env | sort; ls /proc/$$/fd
read -r children </proc/$$/task/$$/children; echo "children: $children"; exit 7"""]
SIGNALS = ["grep", "-E", "^(Sig(Blk|Ign|Pnd)|ShdPnd)", "/proc/self/status"]
UNUSUAL = ["env", "--ignore-signal=CHLD,HUP", "--block-signal=USR2,CHLD,PIPE"]


def assert_one_line(stderr, reason):
    [line] = stderr.splitlines()
    assert line.startswith("flowfs: running the command untraced: ") and reason in line


def assert_runs_alone(words, reason, prefix=()):
    def run(*command, status):
        with open("/dev/null") as extra:
            return system.run(*prefix, *command, status=status, input="input\n",
                              pass_fds=[extra.fileno()])

    traced = run("flowfs", "run", *words, "--", *WITNESS, status=7)
    assert Path("runs").read_text() == "ran\n"
    assert_one_line(traced.stderr, reason)
    assert traced.stdout == run(*WITNESS, status=7).stdout
    assert (run(*UNUSUAL, "flowfs", "run", *words, "--", *SIGNALS, status=0).stdout
            == run(*UNUSUAL, *SIGNALS, status=0).stdout)


@pytest.mark.parametrize("words, variables, reason", [
    ("--fail-open", "", "needs a directory"),
    ("--fail-open missing", "", "'missing'"),
    ("--fail-open --shortcut file", "", "Not a directory"),
    ("--fail-open --trace file store", "", "file"),
    ("--fail-open --shortcut --trace missing/t store", "", "missing/t"),
    ("--fail-open --metrics missing/m.prom store", "", "missing/m.prom"),
    ("store --wrong --slow --fail-open", "", "--wrong"),
    ("--fail-open --config file store", "", "config file"),
    ("store", "FLOWFS_FAIL_OPEN=1 FLOWFS_SLOW=soon", "FLOWFS_SLOW"),
    ("store", "FLOWFS_FAIL_OPEN=1 FLOWFS_OPTIONS=wrong", "FLOWFS_OPTIONS"),
    ("--config open.json store", "", "unknown key 'wrong'"),
    ("--wrong --config open.json store", "", "--wrong")])
def test_a_mistake_costs_one_line(sandbox, store, words, variables, reason):
    Path("file").write_text("precious")
    Path("open.json").write_text('{"wrong": 1, "fail-open": true}')
    assert_runs_alone(words.split(), reason, ["env", *variables.split()])
    assert Path("file").read_text() == "precious"
    assert not list(sandbox.path.glob("*.jsonl"))


def test_without_the_device(sandbox, store):
    hide = ["unshare", "--mount", "sh", "-c",
            'mount -t tmpfs tmpfs /dev; mknod /dev/null c 1 3; exec "$@"', "-"]
    assert_runs_alone(["--fail-open", store], "/dev/fuse", hide)


@pytest.mark.parametrize("way", ["--shortcut", "--libraries=all"])
def test_without_room_for_the_library(sandbox, store, way):
    """The daemon has started by then."""
    Path(os.environ["TMPDIR"]).chmod(0o777)
    closed = """for d in /tmp /dev/shm /var/tmp; do
        mount --rbind $d $d && mount -o remount,bind,ro $d; done
        mount --rbind "$PWD" "$PWD"; mount -o remount,bind,rw "$PWD"; cd "$PWD"; exec "$@" """
    assert_runs_alone(["--fail-open", way, store], "nowhere to put its library",
                      ["unshare", "--mount", "sh", "-c", closed, "-"])


def test_the_last_word_counts_and_a_command_is_needed(flowfs, store):
    asked = flowfs.through("env", "FLOWFS_FAIL_OPEN=1")
    asked("run", "--wrong", "--no-fail-open", store, "--", "touch", "ran", status=125)
    flowfs("run", "--wrong", store, "--", "touch", "ran", "--fail-open", status=125)
    assert not Path("ran").exists()
    asked("run", store, "--", status=125)
    asked("run", "missing", "--", "no-such-program", status=127)
    asked("run", "missing", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


@pytest.mark.parametrize("redirection", ["<&- 2>&-", "2>log"])
def test_any_standard_error_will_do(sandbox, redirection):
    def descriptors(prefix):
        return system.run("sh", "-c", f"{prefix} sh -c 'ls /proc/$$/fd' {redirection}").stdout

    assert descriptors("") == descriptors("flowfs run --fail-open missing --")
    if "log" in redirection:
        assert_one_line(Path("log").read_text(), "missing")


def test_a_run_that_starts_is_traced_once(flowfs, store):
    run = flowfs.run(store, ["sh", "-c", f"echo ran >>{store}/f; exit 125"], "--fail-open",
                     status=125)
    assert (store / "f").read_text() == "ran\n" and run.trace.op("write")["ret"] == 4
    assert "untraced" not in run.stderr


def test_a_hung_store_is_given_up(flowfs, stoppable):
    with stoppable.hung(), faults.within(1 + faults.ENDING):
        result = flowfs("run", "--fail-open", "--timeout", "1s", stoppable.path, "--", "echo",
                        "ran")
    assert result.stdout == "ran\n"
    assert_one_line(result.stderr, "does not answer")


@pytest.fixture
def starting(flowfs, sandbox, store, freezable):
    """A run, and its daemon, which waits to create the trace."""
    def find_daemon():
        return [pid for pid in system.namespace_processes()
                if pid != run.pid and "D" in system.thread_states(pid)
                and b"--fail-open" in Path(f"/proc/{pid}/cmdline").read_bytes()
                and "percpu" in "".join(system.thread_files(pid, "wchan").values())]

    freezable.hang()
    run = sandbox.spawn("flowfs", "run", "--fail-open", "--trace", freezable.path / "t", store,
                        "--", "echo", "ran")
    return run, system.wait_until(find_daemon, "the daemon to hang")[0]


def test_a_daemon_that_dies_while_starting(starting, freezable):
    run, daemon = starting
    os.kill(daemon, signal.SIGKILL)
    freezable.thaw()
    stdout, stderr = run.communicate()
    assert (run.returncode, stdout) == (0, "ran\n")
    assert_one_line(stderr, "ended before it was ready")


def test_a_job_that_is_cancelled_meanwhile_does_not_start(starting):
    run, _ = starting
    run.terminate()
    stdout, stderr = run.communicate()
    assert (run.returncode, stdout) == (125, "") and "untraced" not in stderr


def test_a_shortcut_run_outlives_its_daemon(flowfs, store):
    kill = f"kill -KILL $(flowfs status --json {store} | jq .pid); exit 3"
    run = flowfs.run(store, ["sh", "-c", kill], "--shortcut", "--fail-open", status=3)
    assert "died" in run.stderr


def test_each_rank_runs_once(sandbox, store):
    Path("taken").write_text("precious")
    result = system.run(*system.mpirun(3, "flowfs", "run", "--fail-open", "--shortcut", "--trace",
                                       "taken", store, "--", "printenv", "OMPI_COMM_WORLD_RANK"))
    assert sorted(result.stdout.split()) == ["0", "1", "2"]
    assert [line.partition("untraced")[0] for line in result.stderr.splitlines()
            if "flowfs" in line] == ["flowfs: running the command "] * 3
