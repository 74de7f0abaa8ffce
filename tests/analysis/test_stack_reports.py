"""Stacks in incidents and stories, from made-up traces."""
import json

from test_page import HOSTILE, START_US, op, timeout

INNER = ["MPI_File_write (libmpi.so+0x1)", "layer_enter (shortcut.so+0x2)"]
OUTER = ["dump (ckpt.c:41)", "main (ckpt.c:60)", "_start (ckpt+0x3)"]


def trace_of(tmp_path, *records):
    header = {"type": "header", "format": "flowfs", "version": 1, "host": "n01", "pid": 9,
              "ts_us": START_US}
    trace = tmp_path / "trace.jsonl"
    trace.write_text("".join(json.dumps(record) + "\n" for record in [header, *records]))
    return trace


def stack_lines(incident):
    return [line["text"] for line in incident["lines"] if line["label"] == "Stack"]


def test_ranks_are_alike_wherever_they_wait_in_a_library(report, tmp_path):
    """Rank 3's file could be read only while the store was merely slow."""
    whole = [{"stack": [f"poll (libc.so.6+{rank})", *INNER, *OUTER], "own_frame": 3, "rank": rank}
             for rank in range(4)]
    trace = trace_of(
        tmp_path, *(timeout(1 + rank, 0, **whole[rank]) for rank in range(3)),
        op(4, 0, type="slow", age_ns=1, **whole[3]),
        timeout(4, 0, rank=3, stack=["ckpt+0x9"], own_frame=0, stack_note="it hung"),
        timeout(5, 0, rank=4, stack_note="forbidden"))
    incident, = report(trace)["incidents"]
    assert [(group["count"], group["ranks"]) for group in incident["stacks"]] == [
        (4, [0, 1, 2, 3]), (1, [4])]
    assert stack_lines(incident) == [f"ranks 0-3: {INNER[0]} < {OUTER[0]} < {OUTER[1]}"]


def test_odd_stacks_do_no_harm(flowfs, report, tmp_path):
    odd = [{"stack": [*HOSTILE, "\x1b[2J", "é" * 3000], "own_frame": 4}, {"stack": 7},
           {"stack": [1, None], "own_frame": -1}, {"stack": ["f"], "own_frame": 99}]
    trace = trace_of(tmp_path, *(timeout(1 + i, 0, **keys) for i, keys in enumerate(odd)))
    assert "\\x1b[2J" in stack_lines(report(trace)["incidents"][0])[0]
    for options in [], *(["--flow", 1 + i] for i in range(len(odd))):
        assert "\x1b" not in flowfs("report", *options, trace).stdout
