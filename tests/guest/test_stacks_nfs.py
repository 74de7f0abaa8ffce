"""The line that hangs on real NFS is named, also where Yama lets only ancestors read a process."""
import base64
import gzip

import pytest

from harness import ROOT
from harness.three_writes import C, FORTRAN, build, own_frames
from test_outage import run_into_outage

pytestmark = pytest.mark.timeout(900)


def copy_in(guest, file, to):
    text = base64.encodebytes(gzip.compress(file.read_bytes())).decode()
    guest.run(f"base64 -d <<END | busybox gunzip >{to}\n{text}END\nchmod +x {to}")


def test_of_three_writes_the_one_that_hung_is_named(guest, name, tmp_path):
    expected = {}
    for program, source, level in ("c0", C, "-O0"), ("c2", C, "-O2"), ("f0", FORTRAN, "-O0"):
        expected[f"/{program}.0"] = build(tmp_path / program, source, level,
                                          cc=ROOT / "build-sysroot/cc")
        copy_in(guest, tmp_path / program, f"/tmp/{name}/{program}")
    top = f"/n4/{name}"
    job = (f"for p in c0 c2 f0; do GATE=hung ./$p {top}/$p >>said & done; "
           "until [ $(wc -l <said) = 3 ]; do sleep 0.2; done; touch ready; wait")
    guest.as_root("echo 1 >/proc/sys/kernel/yama/ptrace_scope")
    try:
        status, messages = run_into_outage(guest, name,
                                           f"--shortcut --slow 6s {top} -- bash -c '{job}'")
    finally:
        guest.as_root("echo 0 >/proc/sys/kernel/yama/ptrace_scope")
    slow = guest.records(f"/tmp/{name}/trace", '"type":"slow".*"offset":4096')
    assert status == 124 and {record["path"]: own_frames(record) for record in slow} == expected
    assert f"called from {expected['/f0.0'][0]}" in messages
