"""A part of a run is never taken for the whole."""
import json
import re

import pytest

from harness import system
from harness.plans import planned, transfers


def dd(store, count=20):
    return ["dd", "if=/dev/zero", f"of={store}/f", "bs=4k", f"count={count}"]


@pytest.fixture
def lacks(flowfs, report):
    """Holds the report of some traces to what it must say, and returns its sentences."""
    def check(kinds, *arguments):
        result, text = report(*arguments), flowfs("report", *arguments).stdout
        assert set(result["partial_kinds"]) == set(kinds.split())
        assert bool(result["partial"]) == bool(kinds) == text.startswith("Partial: ")
        if kinds:
            assert "No timeouts" not in text and "Findings: none" not in text
            assert all(sentence in " ".join(text.split()) for sentence in result["partial"])
        if not str(arguments[0]).startswith("--"):
            verdict = flowfs("check", *arguments, status=None).stdout
            assert verdict.startswith("Whole") == (not kinds)
        return " ".join(result["partial"])
    return check


def test_each_filter_of_the_reader(flowfs, store, lacks):
    trace = flowfs.run(store, ["flowfs", "span", "all", "--", *dd(store)]).trace_path
    lacks("", trace)
    for flag, value, kind in [
            ("--from", "1us", "time"), ("--to", "1h", "time"), ("--op", "write", "ops"),
            ("--rank", "0", "callers"), ("--pid", "1", "callers"), ("--comm", "dd", "callers"),
            ("--host", "*", "callers"), ("--path", "f", "paths"), ("--span", "all", "thinned")]:
        assert f"{flag} {value}" in lacks(kind, flag, value, trace)
    assert "--op read --rank 1" in lacks("ops callers", "--op", "read", "--rank", "1", trace)
    assert "by I/O" not in flowfs("report", "--op", "meta", trace).stdout


def test_one_rank_of_a_job_that_hung(flowfs, store, lacks):
    run = flowfs.run(store, system.mpirun(2, "sh", "-c", 'mkdir "$0"/$OMPI_COMM_WORLD_RANK; true',
                                          store),
                     "--timeout", "mkdir=200ms", "--inject", "op=mkdir,rank=1,hang", status=124)
    lacks("callers", "--rank", "0", run.trace_path)


@pytest.mark.parametrize("way", [(), ("--shortcut",)], ids=["mount", "shortcut"])
@pytest.mark.parametrize("option, value, kind", [
    ("--min-duration", "1ms", ""), ("--path", "f", "paths"), ("--categories", "data", "ops"),
    ("--categories", "all", ""), ("--min-duration", "0", "")])
def test_each_filter_of_the_recording(flowfs, store, lacks, way, option, value, kind):
    run = flowfs.run(store, dd(store), *way, option, value, "--inject", "op=write,delay=2ms")
    assert (option in lacks(kind, run.trace_path)) == bool(kind)
    assert ("Partial: " in run.stderr) == bool(kind) != ("No timeouts" in run.stderr)


def test_a_summary_without_a_report(flowfs, store):
    run = flowfs.run(store, ["sh", "-c", 'echo a >"$0"/f; kill -KILL $$', store],
                     "--path", "none", status=137)
    assert "partial, because of --path" in run.stderr and "status 137" in run.stderr


def test_windows(flowfs, mount, lacks, report):
    m = mount()
    (m / "f").write_text("x")
    flowfs("trace", "stop", m.path)
    assert "stopped" in lacks("time", m.trace_path)
    flowfs("trace", "start", m.path, "--trace", "window.jsonl", "--label", "second")
    (m / "f").write_text("x")
    m.unmount()
    assert "trace start" in lacks("time", "window.jsonl")
    assert [row["label"] for row in report("window.jsonl", m.trace_path)["runs"]] == ["", "second"]


def test_pieces(flowfs, sandbox, store, lacks, report):
    flowfs("run", "--trace", "all/", "--rotate", "64K", store, "--", *dd(store, 4000))
    pieces = sorted((sandbox.path / "all").iterdir())
    assert len(pieces) >= 4
    (sandbox.path / "joined").write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    for whole in ["all"], ["joined"], pieces[::-1]:
        lacks("", *whole)
        result = report(*whole)
        assert result["warnings"] == [] and [row["status"] for row in result["runs"]] == [0]
    for kinds, words, some in [("time", "first 2 pieces", pieces[2:]),
                               ("time", "last pieces", pieces[:-1]),
                               ("time thinned", "1 piece in its middle", pieces[:1] + pieces[2:])]:
        assert words in lacks(kinds, *some)
        verdict = json.loads(flowfs("check", "--json", *some, status=1).stdout)
        assert verdict["finding_counts"] == {"missing_piece": 1}
    (sandbox.path / "copy").write_bytes(pieces[1].read_bytes())
    assert [warning["kind"] for warning in report("all", "copy")["warnings"]] == ["duplicate"]

    # As an earlier release wrote them.
    for piece in pieces:
        piece.write_text(re.sub(r',"(piece|cut_by|status|command)":(\[.*?\]|[^,}]*)', "",
                                piece.read_text()))
    lacks("", "all")
    assert report("all")["warnings"] == [] and "first piece" in lacks("time", *pieces[1:])


def test_pieces_that_keep_removed(flowfs, store, lacks):
    run = flowfs("run", "--trace", "kept/", "--rotate", "64K", "--keep", "2", store, "--",
                 *dd(store, 4000))
    assert "partial" in run.stderr and "(--keep)" in lacks("time", "kept")
    assert flowfs("check", "kept").stdout.startswith("Consistent, but not whole")


@pytest.mark.parametrize("harm, kinds, words", [
    (lambda lines: lines[:-1], "time", "no footer"),
    (lambda lines: lines[1:], "time thinned", "no header"),
    (lambda lines: lines[:2] + lines[4:], "thinned", "lack 2 of the requests"),
    (lambda lines: [*lines[:2], "{damaged", *lines[2:]], "thinned", "damaged"),
    (lambda lines: [*lines[:2], '{"type":"dropped","ts_us":1,"count":7}', *lines[2:]], "thinned",
     "7 records were dropped")], ids=["footer", "header", "grep", "damaged", "dropped"])
def test_losses(sandbox, lacks, harm, kinds, words):
    path = planned(sandbox.path / "t.jsonl", transfers(range(10), 1))
    path.write_text("\n".join(harm(path.read_text().splitlines())) + "\n")
    assert words in lacks(kinds, path)


def test_unseen_io(flowfs, store, report):
    (store / "f").write_bytes(bytes(4096))
    run = flowfs.run(store, system.python(
        "mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)[0] = 1", store / "f"), "--shortcut")
    result = report(run.trace_path)
    assert (result["partial"], result["partial_kinds"]) == ([result["unseen_text"]], ["unseen"])
    assert run.stderr.count("could not see") == 1
