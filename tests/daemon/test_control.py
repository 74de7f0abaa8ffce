"""Who may use a mount's control socket, and what a bad client can do to it."""
import contextlib
import json
import os
import signal
import socket
from pathlib import Path

import pytest

from harness import PATIENCE, system

STATUS = b'{"command":"status"}\n'


def socket_name(m):
    """The name on which this mount's own daemon listens."""
    held = set()
    for fd in Path(f"/proc/{m.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add(os.readlink(fd))
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    name, = {row[7][1:] for row in rows if len(row) == 8 and f"socket:[{row[6]}]" in held
             and row[7].startswith("@flowfs/")}
    return name


@pytest.fixture
def m(mount):
    return mount()


@pytest.fixture
def connect(m, sandbox):
    name = socket_name(m)

    def connect():
        client = socket.socket(socket.AF_UNIX)
        sandbox.defer(client.close)
        client.connect("\0" + name)
        client.settimeout(PATIENCE)
        return client
    return connect


def assert_serves(m):
    (m / "f").write_text("data")
    assert (m.source / "f").read_text() == "data"
    return json.loads(m.flowfs("status", "--json", m.path).stdout)


def reply(client):
    with client.makefile("rb") as stream:
        return json.loads(stream.readline())


def test_another_user_is_refused(m, user_flowfs):
    for command in ["status"], ["top", "--count=1"]:
        assert "owner and root" in user_flowfs(*command, m.path, status=1).stderr
    assert "owner and root" in user_flowfs("inject", m.path, "error=EIO", status=1).stderr
    user_flowfs("unmount", m.path, status=1)
    assert m.is_mounted and assert_serves(m)["rules"] == []


def test_root_may_use_the_socket_of_a_user(flowfs, user_flowfs, user_store):
    m = user_flowfs.mount(user_store)
    flowfs("inject", m.path, "op=mkdir,error=EIO")
    for asker in flowfs, user_flowfs:
        assert len(json.loads(asker("status", "--json", m.path).stdout)["rules"]) == 1


def test_a_client_tells_nothing_to_a_listener_of_another_user(flowfs, user_flowfs, user_store):
    m = user_flowfs.mount(user_store)
    name, pid = socket_name(m), m.pid
    with socket.socket(socket.AF_UNIX) as mock:
        mock.bind(f"\0{name}-mock")
        mock.listen()
        mock.settimeout(PATIENCE)
        assert json.loads(flowfs("status", "--json", m.path).stdout)["pid"] == pid
        m.unmount()
    # With the daemon and its guardian gone, the mock is the only candidate.
    point = flowfs.sandbox.mkdir("dead")
    fd = flowfs.sandbox.open(Path("/dev/fuse"), os.O_RDWR)
    options = (f"fd={fd},rootmode=40000,user_id={system.NOBODY},group_id={system.NOBODY},"
               "max_read=100000001")
    assert system.libc.mount(b"mock", bytes(point), b"fuse.flowfs", 0, options.encode()) == 0
    flowfs.sandbox.defer(system.detach, point, True)
    device, = (line.split()[2] for line in Path("/proc/thread-self/mountinfo").open()
               if f" {point} " in line)
    with socket.socket(socket.AF_UNIX) as mock:
        mock.bind(f"\0flowfs/{device}/100000001/mock")
        mock.listen()
        mock.settimeout(PATIENCE)
        assert "no daemon that answers" in user_flowfs("status", point, status=1).stderr
        with mock.accept()[0] as caller:
            assert caller.recv(100) == b""


def test_a_bad_message_gets_an_error(m, connect):
    for message, cause in [(b"status\n", "JSON object"), (b"[]\n", "JSON object"),
                           (b"\n", "JSON object"), (b'{"command":"\xff\0"}\n', "JSON object"),
                           (b'{"a":' + b"[" * 30000 + b"]" * 30000 + b"}\n", "JSON object"),
                           (b" " * 70000, "64 KiB"), (b'{"command":7}\n', "status"),
                           (b'{"command":"inject","rule":[]}\n', "delay")]:
        client = connect()
        client.sendall(message)
        answer = reply(client)
        assert answer["event"] == "error" and cause in answer["text"]
        assert_serves(m)


def test_a_stalled_message_delays_nobody_and_is_dropped(m, connect):
    stalled, slow = connect(), connect()
    stalled.sendall(STATUS[:9])
    slow.sendall(STATUS[:9])
    assert_serves(m)
    slow.sendall(STATUS[9:])
    assert reply(slow)["event"] == "status"
    assert stalled.recv(1) == b""


def test_a_client_that_never_reads_is_dropped_early(m, connect):
    floods = [connect() for _ in range(8)]
    # Stopped, so that the daemon finds all of it at once.
    os.kill(m.pid, signal.SIGSTOP)
    try:
        for client in floods:
            client.sendall(STATUS * 3000)
    finally:
        os.kill(m.pid, signal.SIGCONT)
    assert_serves(m)
    for client in floods:
        with pytest.raises(ConnectionError):
            for _ in range(10):
                client.sendall(STATUS * 3000)


def test_idle_connections_keep_nobody_out(m, connect):
    idle = [connect() for _ in range(300)]
    assert_serves(m)
    assert reply(idle[0])["text"] == "too many connections"
    assert len(os.listdir(f"/proc/{m.pid}/fd")) < 200
