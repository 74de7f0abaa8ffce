"""Other people's filesystem tests, and real programs. TEST_FULL=1 runs them at full size."""
import concurrent.futures
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.operations import snapshot

FULL = os.getenv("TEST_FULL") == "1"
pytestmark = pytest.mark.timeout(1800 if FULL else 180)

STRESSORS = ["access", "chdir", "chmod", "chown", "copy-file", "dentry", "dir", "dirdeep",
             "dirmany", "fallocate", "fcntl", "filename", "flock", "fpunch", "fsize",
             "hdd", "link", "lockf", "lockofd", "mknod", "open", "rename", "symlink",
             "touch", "utime", "xattr"]
STRESSOR_SIZES = ["--chdir-dirs", 64, "--copy-file-bytes", "128m", "--dentries", 128,
                  "--dir-dirs", 128, "--dirdeep-inodes", 200, "--fallocate-bytes", "4m",
                  "--hdd-bytes", "4m"]

PROGRAMS = """
tar -C "$1" -cf sources.tar src include
mkdir work
cd work
tar -xf ../sources.tar
tar -df ../sources.tar

export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
git() { command git -c user.name=test -c user.email=test@example.invalid "$@"; }
git init -q .
git add include src/base
git commit -qm first
git mv src/base moved
git commit -qm second
git checkout -q HEAD~
git gc -q
git fsck --strict
git clone -q . ../clone
diff -r "$1/src/base" ../clone/src/base

echo 'int puts(const char *); int main(void) { return puts("compiled") < 0; }' >main.c
gcc -c main.c
gcc -o main main.o
./main

for journal in delete wal; do
    sqlite3 $journal.db "pragma journal_mode=$journal; create table t(n, filler)" >/dev/null
    for writer in 1 2 3; do
        sqlite3 -cmd '.timeout 60000' $journal.db \\
            'insert into t select value, randomblob(500) from generate_series(1, 500)' &
    done
    wait
    sqlite3 $journal.db 'vacuum; pragma integrity_check; select count(*) from t'
done
"""


@pytest.fixture(params=["ext4", "tmpfs"])
def backing(request):
    return request.getfixturevalue(request.param)


def pjdfstest_scripts():
    """They lie beside the program, unless PJDFSTEST_DIR names their directory."""
    beside = Path(shutil.which("pjdfstest")).resolve().with_name("tests")
    scripts = sorted(Path(os.getenv("PJDFSTEST_DIR", beside)).glob("*/*.t"))
    if not scripts:
        pytest.skip("set PJDFSTEST_DIR to pjdfstest's tests directory")
    return scripts if FULL else scripts[5::12]


def pjdfstest_failures(scripts, directory, prefix=()):
    def run(script):
        own = tempfile.mkdtemp(dir=directory)
        os.chmod(own, 0o755)
        output = system.run(*prefix, "sh", script, cwd=own, status=None).stdout
        results = re.findall(r"^(not )?ok (\d+)(.*)", output, re.MULTILINE)
        assert f"1..{len(results)}\n" in output, f"{script} did not finish:\n{output[-2000:]}"
        return {(script, number): text for failed, number, text in results if failed}

    # The scripts mostly sleep.
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        return {key: text for found in pool.map(run, scripts) for key, text in found.items()}


@system.needs("pjdfstest")
def test_pjdfstest_fails_only_where_ext4_does(flowfs, ext4, engine):
    scripts = pjdfstest_scripts()
    mount = flowfs.mount(ext4, "--allow-other", "-o", "suid,dev", "--engine", engine)
    failures = pjdfstest_failures(scripts, mount.path)
    excused = pjdfstest_failures({script for script, _ in failures}, ext4)
    assert {key: text for key, text in failures.items() if key not in excused} == {}


@system.needs("fsx")
@pytest.mark.parametrize("direct", [False, True], ids=["buffered", "direct"])
def test_fsx(sandbox, flowfs, ext4, cache, direct):
    mount = flowfs.mount(ext4, "--cache", cache)
    options = ["-Z", "-r", 4096, "-w", 4096, "-t", 4096] if direct else []
    result = system.run("fsx", "-S", 1, "-N", 100_000 if FULL else 1500, *options,
                        "-P", sandbox.mkdir("fsx"), mount / "file")
    assert "A-OK" in result.stdout


@system.needs("fsstress")
def test_fsstress_leaves_the_tree_that_the_mount_shows(flowfs, ext4, cache):
    mount = flowfs.mount(ext4, "--cache", cache, "--fd-cache", 8)
    # sync would flush, and wait for, every filesystem of the machine.
    system.run("fsstress", "-d", mount.path, "-s", 1, "-p", 4, "-n", 1000 if FULL else 150,
               "-f", "sync=0")
    shown = snapshot(mount.path)
    mount.unmount()
    assert shown and shown == snapshot(ext4)


@pytest.mark.parametrize("half", [0, 1])
def test_stress_ng_verifies(flowfs, backing, half):
    system.require("stress-ng")
    mount = flowfs.mount(backing, "--no-trace")
    stressors = [word for name in STRESSORS[half::2] for word in (f"--{name}", 1)]
    result = system.run("stress-ng", "--verify", "--temp-path", mount.path,
                        "--timeout", 30 if FULL else 2, *stressors, *STRESSOR_SIZES)
    assert " fail: " not in result.stdout + result.stderr


def test_real_programs(flowfs, backing, cache):
    system.require("git", "tar", "sqlite3", "gcc")
    mount = flowfs.mount(backing, "--cache", cache)
    result = system.run("sh", "-ec", PROGRAMS, "sh", ROOT, cwd=mount.path)
    assert result.stdout.split() == ["compiled", "ok", "1500", "ok", "1500"]
    shown = snapshot(mount.path)
    mount.unmount()
    assert shown == snapshot(backing)


def by_the_shortcut(flowfs, store, *command):
    """Runs COMMAND in STORE, and returns its output. Some write must have taken the shortcut."""
    run = flowfs.start(store, ["env", "-C", store, *command], "--shortcut")
    run.process.wait(1800 if FULL else 150)
    run.finish()
    system.run("grep", "-qE", '"op":"write".*"via":"shortcut"', run.trace_path)
    return run.stdout + run.stderr


@system.needs("pjdfstest")
def test_pjdfstest_by_the_shortcut_fails_only_where_ext4_does(sandbox, flowfs, ext4):
    traces = sandbox.mkdir("traces")
    failures = pjdfstest_failures(pjdfstest_scripts(), ext4, [
        "flowfs", "run", "--shortcut", "--trace", f"{traces}/", ext4, "--"])
    excused = pjdfstest_failures({script for script, _ in failures}, ext4)
    assert {key: text for key, text in failures.items() if key not in excused} == {}
    system.run("grep", "-rqE", '"op":"mkdir".*"via":"shortcut"', traces)


@system.needs("fsx")
@pytest.mark.parametrize("options", ["", "-R -W", "-R -W -Z -r 4096 -w 4096 -t 4096"],
                         ids=["mapped", "unmapped", "direct"])
def test_fsx_by_the_shortcut(sandbox, flowfs, ext4, options):
    assert "A-OK" in by_the_shortcut(flowfs, ext4, "fsx", "-q", "-S", 1, "-N",
                                     100_000 if FULL else 1000, *options.split(),
                                     "-P", sandbox.mkdir("fsx"), "file")


@system.needs("fsstress")
def test_fsstress_by_the_shortcut_leaves_the_sizes_of_the_bare_store(flowfs, ext4):
    def sizes(top):
        return {path.relative_to(top): path.lstat().st_size for path in top.rglob("f*")
                if path.is_file() and not path.is_symlink()}

    plain, store = ext4 / "plain", ext4 / "shortcut"
    plain.mkdir()
    store.mkdir()
    command = ["fsstress", "-d", ".", "-s", 1, "-p", 4, "-n", 1000 if FULL else 150, "-f", "sync=0"]
    system.run(*command, cwd=plain)
    by_the_shortcut(flowfs, store, *command)
    assert sizes(store) == sizes(plain) != {}


def test_stress_ng_verifies_by_the_shortcut(flowfs, ext4):
    system.require("stress-ng")
    names = STRESSORS if FULL else ["copy-file", "fallocate", "fcntl", "fpunch", "fsize", "hdd"]
    stressors = [word for name in [*names, "readahead", "seek"] for word in (f"--{name}", 1)]
    assert " fail: " not in by_the_shortcut(
        flowfs, ext4, "stress-ng", "--verify", "--timeout", 30 if FULL else 1, *stressors,
        *STRESSOR_SIZES, "--readahead-bytes", "4m", "--seek-size", "4m")


def test_real_programs_by_the_shortcut(flowfs, ext4):
    system.require("git", "tar", "sqlite3", "gcc")
    output = by_the_shortcut(flowfs, ext4, "sh", "-ec", PROGRAMS, "sh", ROOT)
    assert output.split()[:5] == ["compiled", "ok", "1500", "ok", "1500"]
