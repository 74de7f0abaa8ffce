"""Traces made to a plan."""
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterable

EPOCH_US = 1_798_185_600_000_000


def planned(path: Path, requests: Iterable[dict[str, Any]]) -> Path:
    """Writes a trace of REQUESTS. Each rank makes its own one after another."""
    clocks: dict[int, int] = defaultdict(lambda: EPOCH_US)
    records: list[dict[str, Any]] = [
        dict(type="header", format="flowfs", version=1, host="n01", pid=1, ts_us=EPOCH_US)]
    for flow, fields in enumerate(requests, 1):
        rank = fields.get("rank", 0)
        record = dict(type="op", op="write", flow=flow, open_flow=10**6 + rank, ts_us=clocks[rank],
                      dur_ns=500_000, host="n01", pid=100 + rank, tid=100 + rank,
                      rank=rank, path=f"/f.{rank}", ret=fields.get("size", 0)) | fields
        record.setdefault("io_ns", record["dur_ns"])
        clocks[rank] = record["ts_us"] + record["dur_ns"] // 1000 + 1
        records.append(record)
    count = len(records) - 1
    records.append(dict(type="footer", ts_us=max(clocks.values(), default=EPOCH_US), host="n01",
                        requests=count, ops=count, dropped=0, timeouts=0))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def transfers(offsets: Iterable[int], size: int, **fields: object) -> list[dict[str, Any]]:
    return [dict(offset=offset, size=size, **fields) for offset in offsets]


def kinds(report: dict[str, Any]) -> list[str]:
    return [finding["kind"] for finding in report["findings"]]
