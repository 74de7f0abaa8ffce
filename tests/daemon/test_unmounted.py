"""The life of a run with --shortcut, which mounts nothing."""
import json
import os
import signal
from pathlib import Path

import pytest

from harness import PATIENCE, system
from harness.trace import Trace

# Writes to the file each time that a line comes, and answers with one.
ON_REQUEST = ["sh", "-c", 'exec 3>>"$0"; echo; while read -r _; do echo x >&3; echo; done']


def hold(flowfs, store, *options, file=None):
    run = flowfs.start(store, [*ON_REQUEST, file or store / "f"], "--shortcut", *options)
    assert run.process.stdout.readline() == "\n", run.process.communicate()[1]
    return run


def write(run):
    print(file=run.process.stdin, flush=True)
    assert run.process.stdout.readline() == "\n"


def status(flowfs, *path):
    return json.loads(flowfs("status", "--json", *path).stdout)


def marks(trace):
    return [mark["text"] for mark in trace.select("mark")]


def test_it_needs_nothing_that_a_mount_does(flowfs, user_store):
    bare = flowfs.through("unshare", "-m", "sh", "-c", 'mount --bind /dev/null /dev/fuse; '
                          'mount --bind /dev/null "$(command -v fusermount3)"; exec "$@"', "sh",
                          *system.AS_NOBODY, *system.WITHOUT_URING)
    bare.run(user_store, ["true"], status=125)
    run = bare.run(user_store, ["sh", "-c", 'echo hi >"$0/f"; cat /proc/self/mountinfo',
                                user_store], "--shortcut", "--engine", "uring", "--transport",
                   "ring", "--namespace", "private", "--cache", "kernel", "--allow-other")
    assert "fuse.flowfs" not in run.stdout and "note:" not in run.stderr
    assert run.trace.op("write", path="/f", via="shortcut", ret=3)
    header = run.trace.header
    assert (header["capture"], header["cache"], header["source"]) == (
        "shortcut", "none", str(user_store))
    assert not header.keys() & {"engine", "transport", "namespace", "round_trip_ns"}


def test_a_mount_says_that_it_is_one(flowfs, store):
    assert flowfs.run(store, ["true"]).trace.header["capture"] == "mount"


def test_options_that_cannot_be_honoured(flowfs, store):
    assert "-o sync has no effect" in flowfs.run(store, ["true"], "--shortcut", "-o", "sync").stderr
    run = flowfs.run(store, ["touch", store / "f"], "--shortcut", "--on-timeout", "fail",
                     status=125)
    assert "--on-timeout fail" in run.stderr and not os.listdir(store)


def test_paths_are_from_the_real_directory(flowfs, store, tmpfs):
    os.symlink(store, "link")
    command = ["sh", "-c", 'echo a >"$0/f"; echo b >"$1/f"', store, tmpfs]
    for directory, more, paths in [(Path("link/"), [], ["/f"]),
                                   (Path("link"), [tmpfs], [f"{store}/f", f"{tmpfs}/f"]),
                                   (Path("/"), [], [f"{store}/f", f"{tmpfs}/f"])]:
        trace = flowfs.run(directory, command, "--shortcut", *more).trace
        assert [record["path"] for record in trace.ops("write")] == paths


@pytest.mark.parametrize("name, complaint", [("missing", "No such file"), ("store/d", "overlap")])
def test_bad_directories(flowfs, store, name, complaint):
    (store / "d").mkdir()
    assert complaint in flowfs.run(store, ["true"], "--shortcut", name, status=125).stderr


@pytest.mark.parametrize("hung", ["directory", "command"])
def test_the_start_has_a_deadline(flowfs, store, stoppable, hung):
    with stoppable.hung():
        directory, program = ((stoppable.path, "true") if hung == "directory" else
                              (store, stoppable.path / "program"))
        run = flowfs.run(directory, [program], "--shortcut", "--timeout", "1s", status=125)
    assert "starting timed out" in run.stderr and str(stoppable.path) in run.stderr


def test_commands_find_it_by_its_directory(flowfs, sandbox, store):
    os.symlink(store, "link")
    (store / "d").mkdir()
    run = hold(flowfs, store)
    write(run)
    for spelling in store, "store/", "link", store / "d", "link/d/..":
        found = status(flowfs, spelling)
        assert (found["mount"], found["capture"]) == (str(store), "shortcut")
    assert found["totals"]["bytes_written"] == 2
    assert [each["pid"] for each in status(flowfs)["mounts"]] == [found["pid"]]
    assert f"{store}: pid {found['pid']}" in flowfs("status").stdout
    assert "shortcut" in flowfs("status", store).stdout.partition("In flight")[0]
    assert "store" in flowfs("top", "--count", 1, "--interval", "200ms", store).stdout
    flowfs("status", sandbox.path, status=1)
    assert "has no mount" in flowfs("unmount", "--force", store, status=1).stderr

    flowfs("mark", store, "here")
    flowfs("trace", "stop", store)
    write(run)
    flowfs("trace", "start", "--trace", store / "window.jsonl", store)
    flowfs("inject", store, "op=write,delay=1ms")
    write(run)
    run.finish()
    assert marks(run.trace) == ["here"] and not run.trace.op("write").get("injected")
    window = Trace(store / "window.jsonl")
    assert window.op("write", offset=4, injected=True) and window.header["capture"] == "shortcut"
    assert status(flowfs) == {"mounts": []}


def test_status_answers_while_the_store_hangs(flowfs, stoppable):
    run = flowfs.start(stoppable.path, ["sh", "-c", 'echo; read -r _; [ -e "$0/f" ]; true',
                                        stoppable.path], "--shortcut")
    assert run.process.stdout.readline() == "\n"
    with stoppable.hung():
        print(file=run.process.stdin, flush=True)
        hung, = system.wait_until(lambda: status(flowfs, stoppable.path)["in_flight"], "the call")
    assert (hung["path"], hung["via"]) == ("/f", "shortcut")
    run.finish()


def test_root_finds_a_users_run_and_others_do_not(flowfs, user_flowfs, user_store):
    run = hold(user_flowfs, user_store)
    assert status(flowfs, user_store)["pid"] == status(user_flowfs, user_store)["pid"]
    stranger = flowfs.through("setpriv", "--reuid=1600", "--regid=1600", "--clear-groups")
    stranger("mark", user_store, "no", status=1)
    assert status(stranger) == {"mounts": []}
    assert marks(run.finish().trace) == []


def test_a_stopped_daemon_is_listed_and_holds_up_no_other(flowfs, sandbox, store, tmpfs):
    stopped, other = hold(flowfs, store), hold(flowfs, tmpfs)
    pid = status(flowfs, store)["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        flowfs("mark", tmpfs, "here")
        assert f"(pid {pid}) has not answered" in flowfs("status").stdout
    finally:
        os.kill(pid, signal.SIGCONT)
    stopped.finish()
    assert marks(other.finish().trace) == ["here"]


def test_separate_runs_on_one_directory_stay_apart(flowfs, sandbox, store):
    script = 'echo; read -r _; flowfs mark "$0" "$1"; flowfs span "$1" -- touch "$0/$1"'
    runs = [sandbox.spawn("flowfs", "run", "--shortcut", "--trace", "traces/", store, "--",
                          "sh", "-ec", script, store, name) for name in "ab"]
    assert [run.stdout.readline() for run in runs] == ["\n", "\n"]
    pids = [each["pid"] for each in status(flowfs)["mounts"]]
    assert len(set(pids)) == 2 and "2 runs trace" in flowfs("status", store, status=1).stderr
    assert [status(flowfs, f"/proc/{pid}/root{store}")["pid"] for pid in pids] == pids
    for run in runs:
        assert "trace: " in run.communicate("\n", timeout=PATIENCE)[1] and run.returncode == 0
    found = [(marks(trace), trace.op("create")["path"], trace.one("span")["name"])
             for trace in map(Trace, Path("traces").iterdir())]
    assert sorted(found) == [(["a"], "/a", "a"), (["b"], "/b", "b")]


def test_a_command_takes_the_run_of_its_job(flowfs, store):
    jobs = [flowfs.through("env", f"SLURM_JOB_ID={job}") for job in (1, 2)]
    runs = [hold(job, store) for job in jobs]
    for number, job in enumerate(jobs):
        job("mark", store, number)
    assert [marks(run.finish().trace) for run in runs] == [["0"], ["1"]]


def test_the_ranks_of_each_launch_share_a_daemon(flowfs, sandbox, store):
    script = 'echo x >"$0/$1$OMPI_COMM_WORLD_RANK"; until [ -e go ]; do sleep 0.05; done'
    launches = [sandbox.spawn(*system.mpirun(3, "flowfs", "run", "--shortcut", "--trace", "traces/",
                                             store, "--", "sh", "-c", script, store, name))
                for name in "ab"]
    system.wait_until(lambda: len(os.listdir(store)) == 6, "all ranks")
    Path("go").touch()
    for launch in launches:
        assert launch.communicate(timeout=PATIENCE)[1].count("; trace: ") == 1
    found = [sorted((r["rank"], r["path"]) for r in Trace(path).ops("write"))
             for path in Path("traces").iterdir()]
    assert sorted(found) == [[(rank, f"/{name}{rank}") for rank in range(3)] for name in "ab"]


def test_runs_that_name_one_trace_share_it(flowfs, store):
    first = hold(flowfs, store)
    flowfs("run", "--shortcut", "--trace", first.trace_path, store, "--", "touch", store / "g")
    assert [r["path"] for r in first.finish().trace.ops("create")] == ["/f", "/g"]


def test_an_abort_records_the_call_that_it_cuts_off(flowfs, store, report):
    run = flowfs.run(store, ["sh", "-c", 'echo x >"$0/f"', store], "--shortcut", "--inject",
                     "op=write,hang", "--timeout", "write=200ms", status=124)
    flow = run.trace.one("timeout", action="abort")["flow"]
    assert run.trace.op("write", flow=flow, unfinished=True, error="EINTR")
    result = report(run.trace_path)
    assert [record["flow"] for record in result["unfinished"]] == [flow] and not result["errors"]
    flowfs("check", run.trace_path)


def test_a_thread_that_hangs_elsewhere_is_named(flowfs, store, freezable):
    with freezable.hung():
        run = flowfs.start(store, ["mkdir", freezable.path / "d"], "--shortcut", "--slow", "200ms")
        blocked, = system.wait_until(
            lambda: run.trace_path.exists() and Trace(run.trace_path, live=True).select("blocked"),
            "a blocked record")
    assert blocked["path"] == str(freezable.path / "d")
    assert "blocked" in run.finish().stderr


@pytest.mark.parametrize("root", [False, True])
def test_the_kernels_side(flowfs, ext4, root):
    (ext4 / "f").write_bytes(bytes(1 << 20))
    code = ("import time; time.sleep(0.2); m = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)\n"
            "m[:] = bytes(len(m)); time.sleep(0.2)")
    trace = flowfs.run(Path("/") if root else ext4, system.python(code, ext4 / "f"), "--shortcut",
                       "--categories", "all").trace
    assert trace.select("thread") and trace.select("counter")
    if trace.header["vm_method"] == "perf":
        paths = {fault.get("path") or "" for fault in trace.select("fault")}
        assert (f"{ext4}/f" if root else "/f") in paths
        assert not any("memfd" in path for path in paths)


def test_the_program_goes_on_without_its_daemon(flowfs, store):
    run = hold(flowfs, store)
    write(run)
    system.wait_until(lambda: Trace(run.trace_path, live=True).ops("write"), "the record")
    whole = run.trace_path.read_bytes()
    with run.trace_path.open("a") as trace:
        trace.write('{"type":"op","torn')
    os.kill(status(flowfs, store)["pid"], signal.SIGKILL)
    system.wait_until(lambda: run.trace_path.read_bytes() == whole, "the guardian")
    write(run)
    assert "died" in run.finish(125).stderr and (store / "f").read_text() == "x\nx\n"


def test_a_process_outlives_the_run(flowfs, store):
    script = ('exec 3>"$0/f" >/dev/null 2>"$0/errors"; '
              '(until [ -e go ]; do sleep 0.02; done; echo late >&3; touch "$0/done") &')
    run = flowfs.run(store, ["sh", "-c", script, store], "--shortcut")
    system.wait_until(lambda: not system.is_running(run.trace.header["pid"]), "the daemon's end")
    Path("go").touch()
    system.wait_until((store / "done").exists, "the child")
    assert (store / "f").read_text() == "late\n" and (store / "errors").read_text() == ""


@pytest.fixture
def static_writer(sandbox):
    system.run("cc", "-static", "-x", "c", "-o", "writer", "-", input="""#include <stdio.h>
        int main(int n, char **words) { return fputs("data", fopen(words[n - 1], "w")) < 0; }""")
    return sandbox.path / "writer"


@pytest.mark.parametrize("how", ["path", "search", "script", "setuid"])
def test_a_command_that_takes_no_library_gets_a_mount(flowfs, sandbox, store, static_writer, how):
    Path("script").write_text(f"#!{static_writer}\n")
    os.chmod("script", 0o755)
    system.run("install", "-o", system.NOBODY, "-m", "4755", "/bin/true", "setuid")
    program = dict(path=static_writer, search="writer", script="./script", setuid="./setuid")[how]
    run = flowfs.through("env", f"PATH={os.environ['PATH']}:{sandbox.path}").run(
        store, [program, store / "f"], "--shortcut")
    assert "mounting, as without --shortcut" in run.stderr.splitlines()[0]
    header = run.trace.header
    assert (header["capture"], header["settings_on_timeout"]) == ("mount", "fail")
    assert run.trace.bytes_moved("write") == (0 if how == "setuid" else 4)


def test_a_static_command_on_the_root_is_unseen(flowfs, store, static_writer):
    run = flowfs.run(Path("/"), [static_writer, store / "f"], "--shortcut")
    assert "no library can see" in run.stderr and (store / "f").read_text() == "data"
    assert run.trace.one("unseen", reason="no_library", comm="writer")


@pytest.mark.parametrize("options", [[], ["--no-trace"], ["--rotate", "1K"]], ids=" ".join)
def test_the_summary_says_what_was_unseen(flowfs, store, static_writer, options):
    run = flowfs.run(store, ["sh", "-c", '"$0" "$1"; true', static_writer, store / "f"],
                     "--shortcut", *options)
    text = " ".join(run.stderr.split())
    assert "unseen" in text.lower() and "run without --shortcut" in text
    assert "No timeouts" not in text and "made no request" not in text


def test_a_read_only_store_gets_a_mount(flowfs, store):
    run = flowfs.run(store, ["touch", store / "f"], "--shortcut", "-o", "noexec,ro", status=1)
    assert "-o ro needs a mount" in run.stderr and not os.listdir(store)


def test_a_mount_point_gets_a_mount(flowfs, store):
    run = flowfs.run(store, ["touch", "point/f"], "--shortcut", "--mountpoint", "point",
                     "--on-timeout", "fail")
    assert "--mountpoint needs a mount" in run.stderr
    assert run.trace.header["capture"] == "mount" and run.trace.op("create", path="/f")
