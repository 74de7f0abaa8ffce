"""Files that users keep must stay readable. Add to tests/data; never rewrite what is there."""
import jsonschema
import pytest

from harness import ROOT
from harness.trace import Trace, validator

DATA = ROOT / "tests/data"


def test_a_version_1_trace_is_valid():
    trace = Trace(DATA / "trace-v1.jsonl")
    for record in trace.records:
        validator().validate(record)
    assert trace.header["version"] == 1
    assert {record["type"] for record in trace.records} == {
        "header", "process", "op", "slow", "timeout", "late", "footer"}


@pytest.mark.parametrize("damage", [{"flow": "7"}, {"flow": None}, {"ret": None}, {"dur_ns": -1}])
def test_the_schema_rejects_a_damaged_record(damage):
    record = Trace(DATA / "trace-v1.jsonl", live=True).ops("write")[0] | damage
    with pytest.raises(jsonschema.ValidationError):
        validator().validate({key: value for key, value in record.items() if value is not None})


def test_a_version_1_configuration_loads(flowfs, store):
    trace = flowfs.run(store, ["sh", "-c", f"mkdir {store}/d; echo x >{store}/f"],
                       "--config", DATA / "config-v1.json").trace
    assert (trace.header["cache"], trace.header["engine"]) == ("kernel", "sync")
    assert trace.ops("write") and not trace.ops("mkdir")
