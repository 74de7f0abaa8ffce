"""`flowfs top`, in a pipe and in tmux."""
import os
import re
import signal
from pathlib import Path

import pytest

from harness import PATIENCE, system

WRITER = """import time
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
while True:
    os.pwrite(fd, bytes(4096), 0)
    time.sleep(0.02)"""


@pytest.fixture
def busy(mount, sandbox):
    m = mount("--timeout", "mkdir=100ms", "--inject", "op=mkdir+symlink,hang")
    sandbox.spawn("env", "PMI_RANK=7", *system.python(WRITER, m / "hot\033[31m"))
    m.wait_for("header")
    system.wait_until(lambda: os.listdir(m.source), "the writer")
    return m


class Terminal:
    """A shell in a tmux server of its own."""

    def __init__(self, sandbox):
        system.require("tmux")
        self.socket = sandbox.name("tmux")
        self("new-session", "-d", "-x", 100, "-y", 30, "env", "PS1=ready>", "dash", "-i")
        for pid in self.ask("#{pid} #{pane_pid}").split():
            sandbox.defer(system.wait_until, lambda pid=pid: not system.is_running(pid), "tmux")
        sandbox.defer(lambda: self("kill-server", status=None))
        self.shows("ready>")
        self.usual = self.state()

    def __call__(self, *args, status=0):
        return system.run("tmux", "-f", "/dev/null", "-S", self.socket, *args, status=status).stdout

    def ask(self, question):
        return self("display-message", "-p", question).strip()

    def state(self):
        return (self.ask("#{alternate_on} #{cursor_flag} #{wrap_flag}"),
                system.run("stty", "-g", "-F", self.ask("#{pane_tty}")).stdout)

    def shows(self, pattern):
        system.wait_until(lambda: re.search(pattern, self("capture-pane", "-p")), pattern)

    def is_restored(self):
        return system.wait_until(lambda: self.state() == self.usual, "the usual modes")


@pytest.fixture
def terminal(busy, sandbox):
    terminal = Terminal(sandbox)
    terminal("send-keys", f"flowfs top --interval 200ms {busy.path}", "Enter")
    terminal.shows(r"(?s)OPERATION.*write.*FILE.*/hot.*RANK")
    assert terminal.state() != terminal.usual
    shell = terminal.ask("#{pane_pid}")
    terminal.top = int(Path(f"/proc/{shell}/task/{shell}/children").read_text())
    yield terminal
    terminal("kill-server")
    system.wait_until(lambda: not system.is_running(terminal.top), "top to end with its terminal")


def test_plain_frames_put_trouble_first(flowfs, busy, sandbox):
    system.run("mkdir", busy / "lost", status=1)
    os.mkdir(busy.source / "sub")
    sandbox.spawn("ln", "-s", "x", busy / "sub/slow")
    sandbox.defer(flowfs, "inject", busy.path, "--clear")

    def frames():
        text = flowfs("top", "--interval", "200ms", "--count", 2, busy.path).stdout
        return text.count("Slow: 1") == text.count("RANK") == 2 and text

    text = system.wait_until(frames, "a slow request")
    assert re.search(r"(?s)symlink /sub/slow.*Given up.*mkdir /lost.*written.*OPERATION.*"
                     r"FILE.*/hot\\x1b.*RANK[^\n]*\n7 ", text)
    assert "\033" not in text and text.count("in flight") == 2
    rate, kib = re.search(r"\nwrite +([\d.]+) +([\d.]+) KiB/s", text).groups()
    assert float(kib) == pytest.approx(4 * float(rate), rel=0.05)


def test_ends_with_its_reader_or_its_mount(mount, sandbox):
    m = mount()
    first, second = (sandbox.spawn("flowfs", "top", "--interval=200ms", m.path) for _ in "12")
    assert "in flight" in first.stdout.readline() and "in flight" in second.stdout.readline()
    first.stdout.close()
    assert first.wait(PATIENCE) in (0, -signal.SIGPIPE)
    m.unmount()
    assert second.communicate(timeout=PATIENCE)[1] == f"flowfs: the mount on {m.path} has ended\n"
    assert second.returncode == 0


def test_a_terminal_that_hangs_up_ends_it_as_sighup_does(mount, sandbox):
    m = mount()
    outer, inner = os.openpty()
    top = sandbox.spawn("env", "--default-signal=HUP", "TERM=xterm", "flowfs", "top", m.path,
                        stdin=inner, stdout=inner)
    os.close(inner)
    assert os.read(outer, 1) == b"\033"
    os.close(outer)
    assert top.wait(PATIENCE) == -signal.SIGHUP


def test_refuses_bad_arguments(flowfs, store):
    for flag in "--interval=1ms", "--interval=1m", "--interval=x", "--count=0", "--count=2x":
        assert flag.partition("=")[0] in flowfs("top", flag, store, status=2).stderr
    assert str(store) in flowfs("top", store, status=1).stderr


def test_follows_the_size_of_the_window(terminal):
    for columns, rows, pattern in [(1, 1, r"\A\S\n\Z"), (20, 2, r"\A.{19,20}\nRead .*\n\Z"),
                                   (80, 5, r"\nOPERATION {12,18}REQ.*ERRORS\nwrite.*\n\Z"),
                                   (140, 40, r"\nRANK {70,}REQ.*ERRORS\n7 ")]:
        terminal("resize-window", "-x", columns, "-y", rows)
        terminal.shows(pattern)


@pytest.mark.parametrize("way, status", [("q", 0), ("C-c", 130), ("SIGTERM", 143)])
def test_restores_the_terminal(terminal, way, status):
    terminal("send-keys", "C-z")
    terminal.shows("Stopped")
    assert terminal.is_restored()
    terminal("send-keys", "fg", "Enter")
    terminal.shows("OPERATION")
    if way == "SIGTERM":
        os.kill(terminal.top, signal.SIGTERM)
    else:
        terminal("send-keys", way)
    assert terminal.is_restored()
    terminal.shows(r"ready>\s*\Z")
    terminal("send-keys", "echo status=$?", "Enter")
    terminal.shows(f"status={status}")
