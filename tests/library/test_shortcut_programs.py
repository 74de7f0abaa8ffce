"""Real programs run through a mount and under --shortcut, and the two traces agree."""
import re
import sys
from collections import Counter

import pytest

from harness import ROOT, system
from harness.shortcut import coverage, writes

SOURCES = ROOT / "tests/harness/programs"
BUILT = {"stdio.c": ["gcc", "-O2", "-D_FORTIFY_SOURCE=2"], "streams.cpp": ["g++", "-std=c++17"],
         "units.f90": ["gfortran"]}

PYTHON = """
import csv, gzip, json, logging, os, pathlib, pickle, shutil, zipfile
logging.basicConfig(filename="log", format="%(message)s")
os.makedirs("a/b")
with open("a/b/rows.csv", "w") as file:
    csv.writer(file).writerows([i, i * i] for i in range(9999))
pathlib.Path("a/state.tmp").write_bytes(pickle.dumps(list(range(9999))))
os.replace("a/state.tmp", "a/state")
with gzip.open("a/data.gz", "wt") as file:
    json.dump(list(range(9999)), file)
with zipfile.ZipFile("all.zip", "w") as archive:
    archive.write("a/state")
shutil.copytree("a", "copy")
shutil.rmtree("a")
logging.error("done")
"""
ROWS = "insert into t select value, zeroblob(500) from generate_series(1, 900)"
FIO = "fio --name=f --size=1m --bs=16k --rw=randwrite --verify=crc32c --thread --output=/dev/null"

# Each needs the programs before the colon. $S is a tree of sources, and $P a built program.
PROGRAMS = {
    "stdio.c": ': "$P"',
    "streams.cpp": ': "$P" >output 2>errors',
    "units.f90": ': "$P" >output',
    "python": f": {sys.executable} -c '{PYTHON}'",
    "perl": """perl: perl -e 'open F, ">a"; print F "$_\\n" for 1..9999; close F; link "a", "b";
               mkdir "d"; rename "a", "d/a"'; perl -pi.old -e s/1/one/ b""",
    "bash": """bash: bash -c 'exec 3>kept; for i in {1..50}; do echo $i >>log; printf %5d $i >&3
               done; { date +%Y; ls none; cat log; } >both 2>&1; cat <<<here >doc; : >log
               (echo sub; /bin/echo child) >&3; none 2>errors; echo over 1<>both'""",
    "dash": """dash: dash -c 'exec >out 2>&1; echo a; /bin/echo b; ./none; echo c | cat >>more
               while read -r line; do echo $line; done <$S/text.c'""",
    "coreutils": """: cp -r $S tree; mv tree moved; ln moved/text.c hard; ln -s hard soft
                    cat moved/*.c | tee all | split -b 20000; install -D all bin/all
                    dd if=all of=part bs=999 seek=3; head -c 9999 all >head; mkfifo pipe
                    rm -r moved; mkdir -p x/y; rmdir -p x/y""",
    "sort": ": seq 30000 >in; sort -r -S 100k --parallel=1 -T . -o out in; uniq -c out counts",
    "sed": "sed: cp $S/text.c f; sed -i s/a/bb/ f; sed -n '/if/w found' f >/dev/null",
    "awk": """awk: seq 9999 | awk '{ print > ("part" $1 % 3); printf "%d,", $1 }' >all""",
    "tar": "tar: tar -C $S -cf all.tar .; mkdir x; tar -C x -xf all.tar; tar -rf all.tar x/text.c",
    "gzip": "gzip: cp $S/*.c .; gzip *.c; gunzip text.c.gz",
    "zstd": "zstd: cat $S/*.c >all; zstd -q --rm all; zstd -qd all.zst",
    "rsync": "rsync: rsync -a $S/ copy; rm copy/text.c; touch copy/x; rsync -a --delete $S/ copy",
    "git": """git: git init -q; cp $S/*.c .; git add .; git commit -qm first; git mv text.c moved.c
              git commit -qm second; git checkout -q HEAD~; git -c pack.threads=1 repack -qad""",
    "gcc": "gcc ar: cp $R/stdio.c .; TMPDIR=$PWD gcc -c stdio.c; ar rcs a.a stdio.o; gcc a.a",
    "sqlite": f"sqlite3: sqlite3 db 'create table t(n, b); {ROWS}; delete from t where n % 2'",
    "sqlite-wal": f"sqlite3: sqlite3 db 'pragma journal_mode=wal; create table t(n, b); {ROWS}'",
    "fio": f"fio: {FIO} --ioengine=psync; {FIO} --ioengine=vsync --filename=v",
    "fio-aio": f"fio: {FIO} --ioengine=posixaio --iodepth=4; "
               f"{FIO} --ioengine=libaio --direct=1 --iodepth=8 --filename=l",
    "hdf5": """h5import h5repack: seq 20000 >in; h5import in -d 100,200 -t TEXTIN -s 32 -o a.h5
               h5repack -f GZIP=1 -l CHUNK=10x50 a.h5 b.h5; h5dump -o dump b.h5""",
}

# These map a file of their own, which the shortcut says. No other may raise an alarm.
MAPPING = {"git", "sqlite-wal"}

# The parts of names that a program chooses at random.
RANDOM = re.compile(r"(?<=/sed)\w{6}$|(?<=/sort)\w{6}$|(?<=/cc)\w{6}(?=\.)|(?<=/st)\w{6}$|"
                    r"(?<=\.)\w{6}$|(?<=tmp_)\w+|(?<=\.tmp-)\d+|"
                    r"(?<=/\.git/t)\w{6}$|(?<=refs_)\w+|(?<=packs_)\w+|^/XX\w{6}$")
NAMING = ("create", "mknod", "mkdir", "symlink", "link", "rename", "unlink", "rmdir")


def names(trace):
    return Counter((op, RANDOM.sub("*", r["path"]), RANDOM.sub("*", r.get("new_path", "")))
                   for op in NAMING for r in trace.ops(op, ret=0))


def bytes_written(trace):
    found = Counter()
    for path, _, size in writes(trace):
        found[RANDOM.sub("*", path)] += size
    return found


def places(trace):
    return {path: steps for path, steps in coverage(trace).items() if not RANDOM.search(path)}


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_ways_agree(flowfs, sandbox, name):
    needed, script = PROGRAMS[name].split(": ", 1)
    system.require(*needed.split())
    if name in BUILT:
        system.require(BUILT[name][0])
        system.run(*BUILT[name], "-o", "program", SOURCES / name)
    settings = [f"S={ROOT}/src/base", f"R={SOURCES}", f"P={sandbox.path}/program",
                "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1",
                *(f"GIT_{who}_{key}" for who in ("AUTHOR", "COMMITTER") for key in (
                    "NAME=test", "EMAIL=test@example.invalid", "DATE=2020-01-01T00:00:00Z"))]

    def traced(way, *options):
        store = sandbox.mkdir(way)
        return flowfs.run(store, ["env", "-C", store, *settings, "sh", "-ec", script],
                          *options).trace

    mounted, observed = traced("one"), traced("two", "--shortcut")
    assert bytes_written(observed) == bytes_written(mounted) != {}
    assert names(observed) == names(mounted) != {}
    assert places(observed) == places(mounted)
    assert {r["reason"] for r in observed.select("unseen")} == (
        {"mapping"} if name in MAPPING else set())
