"""A command reaches the daemon of the mount that it names, and no other."""
import json
import os
import signal
import socket
from pathlib import Path

import pytest

from harness import PATIENCE, system
from test_control import reply, socket_name


def table_row(point):
    row, = (line.split() for line in Path("/proc/thread-self/mountinfo").open()
            if f" {point} " in line)
    return row


@pytest.fixture
def listen(sandbox):
    """A mock of a daemon's socket."""
    def listen(name):
        mock = socket.socket(socket.AF_UNIX)
        sandbox.defer(mock.close)
        mock.bind("\0" + name)
        mock.listen()
        mock.settimeout(PATIENCE)
        return mock
    return listen


@pytest.fixture
def mock_mount(sandbox):
    """Makes a mount whose connection has ended, and gives its path and device number."""
    def mock_mount(options=""):
        point = sandbox.mkdir("mock")
        fd = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={fd},rootmode=40000,user_id=0,group_id=0{options}"
        assert system.libc.mount(b"mock", bytes(point), b"fuse.flowfs", 0, options.encode()) == 0
        os.close(fd)
        sandbox.defer(system.detach, point, True)
        return point, table_row(point)[2]
    return mock_mount


def assert_never_called(mock):
    mock.setblocking(False)
    with pytest.raises(BlockingIOError):
        mock.accept()


def test_each_mount_of_a_user_has_its_own_serial(user_flowfs, user_store):
    serials = set()
    for _ in range(3):
        m = user_flowfs.mount(user_store)
        *_, kind, source, options = row = table_row(m.path)
        assert (kind, source) == ("fuse.flowfs", str(user_store))
        serial = int(options.partition("max_read=")[2].split(",")[0])
        assert socket_name(m).startswith(f"flowfs/{row[2]}/{serial}/")
        serials.add(serial)
        m.unmount()
    assert len(serials) == 3 and min(serials) > 2**20


@pytest.mark.parametrize("options", ["", ",max_read=100000001"], ids=["no-serial", "serial"])
def test_another_daemon_with_the_device_number_is_left_alone(flowfs, mock_mount, listen, options):
    point, device = mock_mount(options)
    others = [listen(f"flowfs/{device}/100000002/mock")]
    if options:
        others.append(listen(f"flowfs/{device}/mock"))
    for command in ["status"], ["top", "--count=1"]:
        assert "no daemon that answers" in flowfs(*command, point, status=1).stderr
    assert "no daemon that answers" in flowfs("status").stdout
    assert "removed a dead" in flowfs("unmount", point).stderr
    for other in others:
        assert_never_called(other)


def test_a_mount_is_reached_by_its_identity(sandbox, mock_mount, listen):
    point, device = mock_mount(",max_read=100000001")
    daemon = listen(f"flowfs/{device}/100000001/mock")
    command = sandbox.spawn("flowfs", "status", "--json", point)
    with daemon.accept()[0] as caller:
        assert reply(caller)["command"] == "status"
        caller.sendall(b'{"event":"status","pid":7}\n')
        assert json.loads(command.communicate(timeout=PATIENCE)[0]) == {"pid": 7}


def test_unmount_fails_if_the_mount_stays(sandbox, mock_mount, listen):
    point, device = mock_mount(",max_read=100000001")
    daemon = listen(f"flowfs/{device}/100000001/mock")
    command = sandbox.spawn("flowfs", "unmount", point)
    with daemon.accept()[0] as caller:
        assert reply(caller)["identity"] == f"{device}/100000001"
        caller.sendall(b'{"event":"done"}\n')
    assert "still mounted" in command.communicate(timeout=PATIENCE)[1]
    assert command.returncode == 1


def test_a_daemon_refuses_a_command_for_another_mount(mount):
    m = mount()
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("\0" + socket_name(m))
        client.settimeout(PATIENCE)
        identity = f"{table_row(m.path)[2]}/1"
        client.sendall(json.dumps({"command": "unmount", "identity": identity}).encode() + b"\n")
        assert "another mount" in reply(client).get("text", "")
    assert m.is_mounted


def test_a_command_that_comes_as_the_mount_ends_hears_how_it_ended(mount):
    m = mount()
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("\0" + socket_name(m))
        client.settimeout(PATIENCE)
        os.kill(m.pid, signal.SIGTERM)
        answer = reply(client)
    assert answer["event"] == "done" and answer["complete"]


def test_unmount_removes_the_bind_mount_that_it_names(sandbox, flowfs, mount):
    m, bound = mount(), sandbox.mkdir("bound")
    system.run("mount", "--bind", m.path, bound)
    sandbox.defer(system.detach, bound)
    flowfs("unmount", bound)
    assert not system.is_fuse_mount(bound) and not m.is_mounted


def test_unmount_removes_the_copy_in_its_own_namespace(mount):
    m = mount()
    script = 'flowfs unmount "$0" && cat /proc/self/mountinfo'
    assert f" {m.path} " not in system.run("unshare", "-m", "sh", "-c", script, m.path).stdout
    assert not m.is_mounted


def test_an_ending_daemon_leaves_its_successor_alone(sandbox, flowfs, store):
    first = flowfs.mount(store)
    pid = first.pid
    sandbox.open(first.path, os.O_PATH)
    system.detach(first.path)
    second = flowfs.mount(store, at=first.path)
    os.kill(pid, signal.SIGTERM)
    system.wait_until(lambda: not system.is_running(pid), "the first daemon to end")
    assert json.loads(flowfs("status", "--json", second.path).stdout)["pid"] == second.pid
    second.unmount()
