"""--shortcut on real NFS: its records, and a call that hangs when the server's packets are lost."""
import pytest

from test_outage import run_into_outage

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("version", [3, 4])
def test_names_and_bytes(guest, name, version):
    """Debian 11's programs reach stat by its old names, and NFS has no time of birth."""
    top = f"/n{version}/{name}"
    guest.run(f"""cd {top}; echo old >old
        flowfs run --shortcut --trace /tmp/{name}/trace . -- bash -ec '
            echo one >new; echo two >>new; echo three >>old; mkdir d; mv new d; [ -s d/new ]
            python3 -c "open(\\"d/new\\").read()"; rm -r d'""")
    records = guest.records(f"/tmp/{name}/trace", '"type":"(op|unseen)"')
    done = [(r["op"], r["path"], r["ret"]) for r in sorted(records, key=lambda r: r["ts_us"])
            if r["ret"] >= 0]
    assert [call for call in done if call[0] in ("create", "write", "mkdir", "rename", "unlink",
                                                 "rmdir")] == [
        ("create", "/new", 0), ("write", "/new", 4), ("write", "/new", 4), ("write", "/old", 6),
        ("mkdir", "/d", 0), ("rename", "/new", 0), ("unlink", "/d/new", 0), ("rmdir", "/d", 0)]
    assert {("stat", "/d/new", 0), ("read", "/d/new", 8)} <= set(done)


@pytest.mark.parametrize("version, op, call", [
    (3, "stat", "stat $0"), (4, "open", "cat $0"), (4, "write", "echo data >&3")])
def test_a_hung_call_is_named(guest, name, version, op, call):
    top = f"/brief{version}/{name}"
    opener = ("perl -MFcntl -e '$^F = 9; sysopen F, $ARGV[-1], O_WRONLY | O_CREAT | O_SYNC; "
              "exec @ARGV'" if op == "write" else "")
    guest.run(f"touch /srv/e/{name}/wanted")
    status, messages = run_into_outage(
        guest, name, f"--shortcut {top} -- {opener} bash -c 'pause; {call}' {top}/wanted")
    assert status == 124 and f"operation '{op}' timed out" in messages
    alarm = guest.records(f"/tmp/{name}/trace", '"type":"timeout"')[0]
    assert (alarm["op"], alarm["path"], alarm["via"]) == (op, "/wanted", "shortcut")
    assert alarm["age_ns"] < 12e9
