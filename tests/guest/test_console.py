"""A warning or oops of a guest's kernel fails the test and is shown. Those here are only text."""
import subprocess

import pytest

from conftest import HERE

pytestmark = pytest.mark.timeout(900)

WARNING = "WARNING: CPU: 0 PID: 1 at tests/guest/test_console.py:1 on purpose"
WARN = f"echo '<4>{WARNING}' >/dev/kmsg"


def test_a_warning_fails_the_test_once(guest):
    guest.as_root(WARN)
    with pytest.raises(pytest.fail.Exception, match=WARNING):
        guest.check_console()
    guest.check_console()


def test_a_warning_fails_a_script_that_succeeds(tmp_path):
    (tmp_path / "script").write_text(WARN)
    result = subprocess.run([HERE / "boot", "-kbullseye", "-ubullseye", tmp_path / "script"],
                            stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 126 and WARNING in result.stderr


@pytest.mark.parametrize("line, fails", [
    ("------------[ cut here ]------------", True),
    ("WARNING: fs/fuse/dev_uring.c:1 at fuse_uring_destruct+0x1/0x2 [fuse], CPU#0: flowfs/1", True),
    ("BUG: kernel NULL pointer dereference, address: 0000000000000000", True),
    ("Oops: general protection fault, probably for non-canonical address 0x1: 0000 [#1]", True),
    ("watchdog: BUG: soft lockup - CPU#0 stuck for 26s!", True),
    ("Kernel panic - not syncing: Fatal exception", True),
    ("INFO: task flowfs:1 blocked for more than 120 seconds.", False),
    ("nfs: server 127.0.0.1 not responding, still trying", False),
])
def test_what_counts(line, fails):
    result = subprocess.run([HERE / "check-console"], input=f"[   12.345678] {line}\r\n",
                            capture_output=True, text=True)
    assert (result.returncode != 0) == (line in result.stdout) == fails
