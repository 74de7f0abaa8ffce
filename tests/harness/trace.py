"""Reads traces strictly, and holds them to the schema and to the format's promises."""
import functools
import json
import random
from pathlib import Path
from typing import Any

import jsonschema

from harness import ROOT

Record = dict[str, Any]
SAMPLE_SIZE = 20


@functools.cache
def validator() -> Any:
    schema = json.loads((ROOT / "conf/trace.schema.json").read_text())
    return jsonschema.validators.validator_for(schema)(schema)


def _unique_keys(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    assert len(record) == len(pairs), f"a key is repeated in {pairs}"
    return record


def matches(record: Record, **fields: object) -> bool:
    """A field given as None must be absent."""
    return all(record.get(key) == value for key, value in fields.items())


class Trace:
    """The records of a trace file. Unless it is LIVE, it must be whole, with nothing dropped."""

    def __init__(self, path: Path, live: bool = False, drops: bool = False):
        *lines, rest = path.read_bytes().split(b"\n")
        decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
        self.records: list[Record] = [decoder.decode(line.decode()) for line in lines]
        if not live:
            assert not rest, "the last line is torn"
            self.check_schema()
            self._check_whole()
            assert drops or not self.select("dropped")

    @property
    def header(self) -> Record:
        return self.records[0]

    @property
    def footer(self) -> Record:
        return self.records[-1]

    def select(self, type: str, **fields: object) -> list[Record]:
        return [r for r in self.records if r["type"] == type and matches(r, **fields)]

    def one(self, type: str, **fields: object) -> Record:
        found = self.select(type, **fields)
        near = self.select(type, op=fields.get("op"))
        assert len(found) == 1, f"{len(found)} {type} records have {fields}, among {near[:10]}"
        return found[0]

    def ops(self, op: str, **fields: object) -> list[Record]:
        return self.select("op", op=op, **fields)

    def op(self, op: str, **fields: object) -> Record:
        return self.one("op", op=op, **fields)

    def bytes_moved(self, op: str, **fields: object) -> int:
        return sum(max(record["ret"], 0) for record in self.ops(op, **fields))

    def check_schema(self) -> None:
        """jsonschema is slow, so it sees one record of each shape and a sample of the rest."""
        shapes = {(r["type"], r.get("op"), *r): r for r in self.records}
        sample = random.Random(0).sample(self.records, min(SAMPLE_SIZE, len(self.records)))
        for record in {id(r): r for r in (*shapes.values(), *sample)}.values():
            validator().validate(record)

    def _check_whole(self) -> None:
        assert self.select("header") == [self.header]
        assert self.select("footer") == [self.footer]
        ops = self.select("op")
        assert len({record["flow"] for record in ops}) == len(ops), "a flow has two op records"
        assert self.footer["ops"] == len(ops)
        assert self.footer["requests"] == len(ops) + self.footer["dropped"]
        assert self.footer["dropped"] + self.footer["dropped_other"] == sum(
            record["count"] for record in self.select("dropped"))
        assert self.footer.get("summed", 0) == sum(
            record["count"] for record in self.select("sum") if record["op"] != "span")
        if not self.footer["dropped_other"]:
            assert self.footer["timeouts"] == len(self.select("timeout"))
        for record in ops:
            assert ("error" in record) == (record["ret"] < 0), record
            assert 0 <= record.get("io_ns", 0) <= record["dur_ns"], record
