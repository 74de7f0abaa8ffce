"""mount, unmount and run: how they start, how they end, and what they refuse."""
import json
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, system
from harness.trace import Trace


def test_mount_over_the_directory_itself(flowfs, store):
    (store / "old").write_text("before")
    m = flowfs.mount(store, at=store)
    assert (store / "old").read_text() == "before"
    (store / "new").write_text("during")
    trace = m.unmount()
    assert (store / "new").read_text() == "during"
    assert trace.header["source"] == trace.header["mount"] == str(store)
    assert trace.op("write")["path"] == "/new"


def test_directory_names_may_hold_commas_and_spaces(flowfs, sandbox):
    source, point = sandbox.mkdir("a,b c\\d"), sandbox.mkdir("e,f g\\h")
    m = flowfs.mount(source, at=point)
    (m / "f").touch()
    assert m.unmount().header["mount"] == str(point)
    assert (source / "f").exists()


def test_the_default_trace_is_named_for_host_and_daemon(flowfs, store):
    flowfs("run", store, "--", "true")
    path, = Path().glob("flowfs-*")
    assert path.name == f"flowfs-{socket.gethostname()}-{Trace(path).header['pid']}.jsonl"


def test_no_trace_writes_no_file(flowfs, store):
    flowfs("run", "--no-trace", store, "--", "touch", store / "f")
    assert (store / "f").exists() and not list(Path().glob("flowfs-*"))


def test_an_existing_trace_is_kept_without_force(flowfs, store):
    path = Path("precious")
    path.write_text("results\n" * 1000)
    result = flowfs("run", "--trace", path, store, "--", "true", status=125)
    assert "precious" in result.stderr and "--force" in result.stderr
    assert path.read_text() == "results\n" * 1000
    flowfs("run", "--trace", path, "--force", store, "--", "true")
    assert Trace(path).header["source"] == str(store)


@pytest.mark.parametrize("ending", ["fusermount3 -u", "umount", "SIGINT", "SIGTERM"])
@pytest.mark.parametrize("foreground", [False, True], ids=["background", "foreground"])
def test_every_ending_leaves_a_complete_trace(flowfs, sandbox, store, ending, foreground):
    path = sandbox.name("trace.jsonl")
    front = sandbox.spawn("flowfs", "mount", *["-f"] * foreground, "--trace", path, store)
    if foreground:
        system.wait_until(lambda: system.is_fuse_mount(store), "the mount")
    else:
        front.communicate(timeout=PATIENCE)  # so the daemon holds none of the launcher's pipes
    (store / "f").write_text("x")
    daemon = system.wait_until(lambda: Trace(path, live=True).records, "the header")[0]["pid"]
    assert daemon != front.pid and os.getsid(daemon) != os.getsid(0)

    if ending.startswith("SIG"):
        os.kill(front.pid if foreground else daemon, signal.Signals[ending])
    else:
        system.run(*ending.split(), store)
    assert front.wait(PATIENCE) == 0
    system.wait_until(lambda: not system.is_running(daemon), "the daemon to exit")
    assert not system.is_fuse_mount(store)
    assert Trace(path).op("write")["path"] == "/f"


def test_a_busy_mount_needs_force(flowfs, mount, sandbox):
    m = mount()
    sandbox.spawn("sleep", 100, cwd=m.path)
    assert "--force" in flowfs("unmount", m.path, status=1).stderr
    (m / "still-works").mkdir()
    flowfs("unmount", "--force", m.path)
    assert not m.is_mounted and Trace(m.trace_path).op("mkdir")["ret"] == 0


def test_unmount_leaves_other_filesystems_alone(flowfs, store, tmpfs):
    for path in store, tmpfs, store / "missing":
        assert str(path) in flowfs("unmount", path, status=1).stderr
    assert system.mounts(tmpfs)


def test_read_only(mount, store):
    (store / "f").write_text("x")
    m = mount("-o", "ro")
    assert (m / "f").read_text() == "x"
    with pytest.raises(OSError, match="Read-only"):
        (m / "g").touch()


def test_a_mount_point_inside_the_backing_directory(flowfs, store):
    (store / "m").mkdir()
    m = flowfs.mount(store, at=store / "m")
    assert system.run("ls", m / "m/m", status=None, timeout=PATIENCE).returncode != 0
    assert m.unmount().footer["timeouts"] == 0


def test_run_traces_relative_paths_from_inside(flowfs, store):
    run = flowfs.run(Path("."), ["sh", "-c", "echo x >rel"], cwd=store)
    assert run.trace.op("write")["path"] == "/rel"


def test_mount_warns_a_shell_that_is_already_inside(flowfs, store):
    inside = flowfs("mount", "--no-trace", ".", cwd=store)
    flowfs("unmount", store)
    outside = flowfs("mount", "--no-trace", store)
    flowfs("unmount", store)
    assert "bypass" in inside.stderr and "bypass" not in outside.stderr


def test_run_on_another_mount_point(flowfs, sandbox, store):
    point = sandbox.mkdir("point")
    run = flowfs.run(store, ["mkdir", point / "seen", store / "unseen"], "--mountpoint", point)
    assert run.trace.op("mkdir")["path"] == "/seen"
    assert sorted(os.listdir(store)) == ["seen", "unseen"]


def test_run_leaves_input_and_output_to_the_command(flowfs, store):
    run = flowfs.start(store, ["tee", store / "f"]).finish(input="through\n")
    assert run.stdout == (store / "f").read_text() == "through\n"
    assert run.trace_path.name in run.stderr


@pytest.mark.parametrize("command, status", [
    (["sh", "-c", "exit 7"], 7),
    (["sh", "-c", "kill -TERM $$"], 128 + signal.SIGTERM),
    (["/dev/null"], 126),
    (["no-such-command"], 127),
])
def test_run_exits_as_timeout_does(flowfs, store, command, status):
    run = flowfs.run(store, command, status=status)
    assert status not in (126, 127) or command[0] in run.stderr


def test_run_passes_sigterm_on(flowfs, store):
    run = flowfs.start(store, ["sh", "-c", f"mkdir {store}/d; echo ready; exec sleep 100"])
    assert run.process.stdout.readline() == "ready\n"
    run.process.terminate()
    assert run.finish(128 + signal.SIGTERM).trace.op("mkdir")["ret"] == 0


@pytest.mark.parametrize("over", [True, False], ids=["over", "elsewhere"])
def test_an_ordinary_user_mounts_and_unmounts(user_flowfs, user_store, engine, over):
    m = user_flowfs.mount(user_store, "--engine", engine, at=user_store if over else None)
    system.run(*system.AS_NOBODY, "sh", "-c", f"echo x >{m.path}/f")
    trace = m.unmount()
    assert trace.select("process", pid=trace.op("write", ret=2)["pid"], uid=system.NOBODY)
    assert (user_store / "f").stat().st_uid == m.trace_path.stat().st_uid == system.NOBODY


def test_an_ordinary_user_is_freed_from_a_hung_store(user_flowfs, freezable):
    os.chown(freezable.path, system.NOBODY, system.NOBODY)
    with freezable.hung():
        run = user_flowfs.run(freezable.path, ["mkdir", freezable.path / "d"],
                              "--timeout", "300ms", status=124)
    assert run.trace.op("mkdir")["error"] == "ETIMEDOUT"


def test_a_refused_mount_names_the_way_out(user_flowfs, store):
    run = user_flowfs.run(store, ["true"], "--namespace", "host", status=125)
    assert str(store) in run.stderr and "--mountpoint" in run.stderr
    assert not run.trace_path.exists()


def test_allow_other_needs_root(user_flowfs, user_store):
    result = user_flowfs("mount", "--allow-other", user_store, status=None)
    assert result.returncode in (1, 2) and "allow-other" in result.stderr
    assert "root" in result.stderr


@pytest.mark.parametrize("setup, remedy", [
    ("mount -t tmpfs tmpfs /dev && mknod -m 666 /dev/null c 1 3", "modprobe"),
    ("mknod -m 600 node c 10 229 && mount --bind node /dev/fuse", "chmod"),
], ids=["missing", "forbidden"])
def test_an_unusable_fuse_device_says_how_to_mend_it(user_flowfs, user_store, setup, remedy):
    flowfs = user_flowfs.through("unshare", "--mount", "sh", "-c", setup + ' && exec "$@"', "-")
    result = flowfs("mount", user_store, status=1)
    assert "/dev/fuse" in result.stderr and remedy in result.stderr
    assert not list(Path().glob("flowfs-*"))


def test_io_uring_is_the_default(mount, uring):
    assert mount().unmount().header["engine"] == "uring"


def test_forbidden_io_uring_falls_back_and_says_so_once(flowfs, store):
    run = flowfs.through(*system.WITHOUT_URING).run(store, ["sh", "-c", f"echo x >{store}/f"])
    assert len([line for line in run.stderr.splitlines() if "io_uring" in line]) == 1
    assert run.trace.header["engine"] == "sync"
    assert run.trace.op("write")["via"] == "syscall"


def test_forbidden_io_uring_fails_if_it_was_demanded(flowfs, store):
    run = flowfs.through(*system.WITHOUT_URING).run(store, ["true"], "--engine", "uring",
                                                    status=125)
    assert "io_uring" in run.stderr


def assert_refused(result, *named):
    """One line that names the cause, and no trace file. The sandbox checks for mounts."""
    line, = result.stderr.splitlines()
    assert [word for word in named if word not in line] == [], line
    assert not result.stdout and not list(Path().glob("flowfs-*"))


@pytest.mark.parametrize("options, named", [
    ("--no-such-option", "--no-such-option"),
    ("--cache lots", "cache lots none kernel writeback"),
    ("--engine turbo", "engine turbo auto uring sync"),
    ("--on-timeout panic", "on-timeout panic fail warn abort"),
    ("--timeout soon", "timeout soon"),
    ("--timeout -1", "timeout -1"),
    ("--timeout wirte=1s", "timeout wirte"),
    ("--categories data,bogus", "bogus meta xattr"),
    ("--buffer-size 12parsecs", "buffer-size 12parsecs"),
    ("-o bogus", "bogus"),
    ("--timeout", "--timeout"),
])
def test_a_bad_option_is_named(flowfs, store, options, named):
    assert_refused(flowfs("mount", store, *options.split(), status=2), *named.split())


def test_a_bad_variable_is_named(flowfs, store):
    result = flowfs.through("env", "FLOWFS_CACHE=lots")("mount", store, status=2)
    assert_refused(result, "FLOWFS_CACHE", "lots", "writeback")


@pytest.mark.parametrize("arguments, named", [
    ("missing", "missing"),
    ("plain-file", "plain-file"),
    ("store missing", "missing"),
    ("store plain-file", "plain-file"),
    ("--trace missing/t.jsonl store", "missing/t.jsonl"),
    ("--log missing/log store", "missing/log"),
    ("--config missing.json store", "missing.json"),
])
def test_a_bad_path_is_named(flowfs, store, arguments, named):
    Path("plain-file").touch()
    result = flowfs("mount", *arguments.split(), status=None)
    assert result.returncode in (1, 2)
    assert_refused(result, named)


def test_run_does_not_start_the_command_without_a_mount(flowfs, sandbox):
    flowfs.run(sandbox.path / "missing", ["touch", "started"], status=125)
    assert not Path("started").exists()


@pytest.mark.parametrize("arguments", ["", "frobnicate", "mount", "mount a b c", "unmount"])
def test_wrong_usage(flowfs, arguments):
    assert flowfs(*arguments.split(), status=2).stderr


def test_help_and_version(flowfs):
    assert {"mount", "unmount", "run"} <= set(flowfs("--help").stdout.split())
    assert "--timeout" in flowfs("mount", "--help").stdout
    assert re.search(r"flowfs \d+\.\d+", flowfs("--version").stdout)


@pytest.mark.parametrize("text, named", [
    ('{\n"cache": "none",\n"slow" 3\n}', ["bad.json", "3"]),
    ('{"cahce": "none"}', ["bad.json", "cahce"]),
    ('{"cache": "lots"}', ["bad.json", "lots", "writeback"]),
    ("[]", ["bad.json", "object"]),
])
def test_a_bad_configuration_is_named(flowfs, store, text, named):
    Path("bad.json").write_text(text)
    assert_refused(flowfs("mount", "--config", "bad.json", store, status=2), *named)


def test_flags_beat_the_environment_which_beats_the_file(flowfs, store):
    text = json.dumps({"cache": "writeback"}, indent=1).replace("\n", "\r\n")
    Path("c.json").write_bytes(text.encode("utf-8-sig"))

    def cache(environment, *options):
        return flowfs.through("env", *environment).run(
            store, ["true"], "--config", "c.json", *options).trace.header["cache"]

    assert cache([]) == "writeback"
    assert cache(["FLOWFS_CACHE=kernel"]) == "kernel"
    assert cache(["FLOWFS_CACHE=kernel"], "--cache", "none") == "none"


def test_the_example_configuration_loads(flowfs, store):
    run = flowfs.run(store, ["mkdir", store / "d"], "--config", ROOT / "conf/flowfs.json")
    assert run.trace.op("mkdir")["ret"] == 0
