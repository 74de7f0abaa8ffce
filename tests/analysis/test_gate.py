"""diff --fail-above, with one run a side and with several."""
import json

import pytest

from harness import MIB, system
from harness.plans import planned, transfers


def writes(ms=1.0, count=40, size=MIB, **fields):
    return transfers(range(0, count * size, size), size, dur_ns=int(ms * 1e6), **fields)


def others(op, count, ms=1.0, **fields):
    return [dict(op=op, dur_ns=int(ms * 1e6), **fields)] * count


def run(requests, command="job", status=0, **header):
    return requests, dict(header, command=command.split()), status


@pytest.fixture
def gate(flowfs, sandbox):
    """gate(before, after) takes lists of runs or of their requests, and gives diff's JSON."""
    def side(runs):
        directory = sandbox.name("side")
        directory.mkdir()
        for number, plan in enumerate(runs):
            requests, header, status = plan if isinstance(plan, tuple) else run(plan)
            path = planned(directory / f"{number}.jsonl", requests)
            records = [json.loads(line) for line in path.read_text().splitlines()]
            records[0].update(header, pid=number + 1)
            records[-1].update(status=status)
            path.write_text("".join(
                json.dumps(dict(record, ts_us=record["ts_us"] + number * 10**8)) + "\n"
                for record in records[:-1 if status is None else None]))
        return directory

    def compare(before, after, *options):
        arguments = "--fail-above", "25", *options, side(before), side(after)
        result = flowfs("diff", "--json", *arguments, status=None)
        assert result.stdout, result.stderr
        diff = json.loads(result.stdout)
        assert result.returncode == bool(diff["regressions"])
        text = flowfs("diff", *arguments, status=result.returncode).stdout
        assert all(len(line) <= 80 for line in text.split("\n"))
        for reason in diff["reasons"]:
            assert f"Regression: {reason['name']}: {reason['text']}" in " ".join(text.split())
        flowfs("diff", *arguments[2:])
        return diff
    return compare


FULL = dict(ret=-28, error="ENOSPC")
CHANGES = {  # before, after, the regressions, and some words of the first
    "same": (writes(), writes(), [], ""),
    "slower": (writes(), writes(2), ["write"], "100% longer for each byte"),
    "more": (writes(), writes(count=80), ["io_time"], "write adds 40 ms, in 80 requests"),
    "new-op": (writes(), writes() + others("fsync", 1, 30), ["io_time"], "new operation fsync"),
    "both": (writes(), writes(2) + others("fsync", 1, 30), ["write", "io_time"], ""),
    "larger-transfers": (writes(), writes(4, 10, 4 * MIB), [], ""),
    "fewer-lookups": (writes() + others("lookup", 500), writes(), [], ""),
    "less": (writes(), writes(count=10), ["less_work"], "10 MiB were written"),
    "no-reading": (writes() + writes(op="read"), writes(), ["less_work"], "were read"),
    "less-metadata": (others("mkdir", 100), others("mkdir", 10), ["less_work"], "10 requests"),
    "new-error": (writes(), writes() + others("write", 1, **FULL), ["errors"], "ENOSPC"),
    "old-error": (writes() + others("mkdir", 1, **FULL), writes() + others("mkdir", 1, **FULL),
                  [], ""),
    "more-errors": (writes() + others("mkdir", 1, 0.01, **FULL),
                    writes() + others("mkdir", 9, 0.01, **FULL), ["errors"], "9 times"),
    "routine-error": (writes(), writes() + others("lookup", 1, ret=-2, error="ENOENT"), [], ""),
    "killed": (writes(), run(writes(), status=137), ["failed"], "SIGKILL"),
    "mended": (run(writes(), status=1), writes(), [], ""),
    "cut-off": (writes(), run(writes(), status=None), ["partial"], "no footer"),
    "thinned": (writes(), run(writes(), settings_min_duration="1ms"), ["partial"], "1ms"),
    "thinned-alike": (*[run(writes(), settings_min_duration="1ms")] * 2, [], ""),
}


@pytest.mark.parametrize("runs", [1, 5])
@pytest.mark.parametrize("name", CHANGES)
def test_it_says_what_got_worse(gate, name, runs):
    before, after, regressions, words = CHANGES[name]
    diff = gate([before] * runs, [after] * runs)
    assert diff["regressions"] == regressions and diff["after"]["repetitions"] == runs
    assert not words or words in diff["reasons"][0]["text"]


@pytest.mark.parametrize("before, after, regressed", [
    ([1, 1.5, 2], [1.2, 2, 2.1], False),
    ([1, 1.1, 1.4, 1.8, 2], [1.1, 1.3, 1.9, 2, 2.2], False),
    ([1, 1, 1, 1, 1], [1, 1, 1, 1, 9], False),
    ([9, 1, 1.1, 0.9, 1], [2, 2.2, 1.8, 1, 2], True),
    ([1, 1.1, 0.9], [2], True),
    ([1], [2, 2.1, 1.9], True),
    ([1] * 5, [1.2] * 5, False)])
def test_medians_and_their_spread(gate, before, after, regressed):
    diff = gate([writes(ms) for ms in before], [writes(ms) for ms in after])
    assert diff["regressions"] == ["write"] * regressed
    assert diff["after"]["dur_ns"] == pytest.approx(40e6 * sorted(after)[len(after) // 2])
    assert diff["after"]["bytes_written"] == 40 * MIB


def test_one_bad_run_of_five_is_enough(gate):
    good = [writes()] * 4
    assert gate(good, [*good, run(writes(count=1), status=1)])["regressions"] == ["failed"]
    assert gate(good, [writes() + others("write", 1, **FULL), *good])["regressions"] == ["errors"]


def test_steps_are_added_up_and_repetitions_are_not(gate):
    def job(ms, times):
        return [run(others("mkdir", 5), "setup"), *[
            run(writes(ms), "ior -w"), run(writes(count=10, op="read"), "ior -r")] * times]

    diff = gate(job(1, 3), job(1, 1))
    assert [diff["before"][key] for key in ("runs", "commands", "repetitions", "requests")] == [
        7, 3, 3, 55]
    assert diff["regressions"] == [] and gate(job(1, 3), job(2, 3))["regressions"] == ["write"]
    own_files = [run(writes(), f"ior -o f{number}") for number in range(3)]
    assert gate([writes()], own_files)["after"]["repetitions"] == 3


def test_times_count_from_each_runs_start(gate):
    diff = gate([writes()] * 3, [writes(5, 2) + writes(count=30)] * 3, "--from", "10ms")
    assert diff["regressions"] == [] and diff["after"]["requests"] == 30


@system.needs("ior")
@pytest.mark.parametrize("way", [(), ("--shortcut",)], ids=["mount", "shortcut"])
def test_real_runs(flowfs, store, way):
    def record(side, *options, block="8m"):
        flowfs("run", *way, "--trace", f"{side}/", *options, store, "--", *system.mpirun(
            2, "ior", "-F", "-w", "-t", "1m", "-b", block, "-o", store / "f"))

    for _ in range(3):
        record("before")
    record("short", block="1m")
    record("slow", "--inject", "op=write,delay=500ms")

    def diff(after, status):
        return json.loads(flowfs("diff", "--json", "--fail-above", "25", "before", after,
                                 status=status).stdout)

    same = diff("before", 0)["after"]
    assert (same["repetitions"], same["bytes_written"], same["partial"]) == (3, 16 * MIB, [])
    assert "less_work" in diff("short", 1)["regressions"]
    assert "write" in diff("slow", 1)["regressions"]
