"""Reads a Perfetto export, and holds it to the rules by which the viewer drops or misplaces."""
import json
import re
from collections import defaultdict
from decimal import Decimal
from typing import Any

Event = dict[str, Any]


def track(event: Event) -> tuple[int, int]:
    return event["pid"], event["tid"]


def end_of(event: Event) -> Decimal:
    return Decimal(event["ts"] + event["dur"])


class Timeline:
    """`arrows` has the slices along each request's arrow; `links` has (open, user) pairs.

    `ties` has the other arrows by category, and each slice's "outer" is the one that it lies in.
    """

    def __init__(self, data: bytes):
        assert not re.search(rb"(?<!\\)(\\\\)*\\u[dD][89a-fA-F]", data), "a surrogate escape"
        self.events: list[Event] = json.loads(data.decode(), parse_float=Decimal)["traceEvents"]
        self.slices = self.select("X")
        self.requests = [s for s in self.slices if s.get("args", {}).get("type") == "op"]
        self.processes = {e["pid"]: e["args"]["name"] for e in self.select("M", "process_name")}
        self._check_tracks()
        self.ties = self._follow_arrows()
        self.arrows = self.ties.pop("flow", [])
        self.links = self._follow_links()

    def select(self, phase: str, name: str | None = None) -> list[Event]:
        return [e for e in self.events if e["ph"] == phase and name in (None, e["name"])]

    def _check_tracks(self) -> None:
        owners = {e["tid"]: e["pid"] for e in self.select("M", "thread_name")}
        assert not owners.keys() & self.processes.keys()
        assert all(0 < pid < 2**31 for pid in self.processes)
        stacks: dict[int, list[Event]] = defaultdict(list)
        for event in sorted(self.slices, key=lambda e: e["ts"]):
            assert owners[event["tid"]] == event["pid"] and event["pid"] in self.processes
            stack, end = stacks[event["tid"]], end_of(event)
            while stack and end_of(stack[-1]) < event["ts"]:
                stack.pop()
            outer = event["outer"] = stack[-1] if stack else None
            if event["cat"] == "reply":
                assert outer and outer["args"]["type"] == "op"
            elif outer:
                assert outer["cat"] == "span", f"{event} overlaps another slice"
                assert outer["args"]["flow"] == event["args"]["span"]
            assert not outer or (outer["ts"] < event["ts"] and end < end_of(outer))
            stack.append(event)

    def _follow_arrows(self) -> dict[str, list[list[Event]]]:
        written = {}
        steps = defaultdict(list)
        for event in self.events:
            if event["ph"] == "X":
                written[track(event), event["ts"]] = event
            elif event["ph"] in "stf":
                assert event["ph"] != "f" or event["bp"] == "e"
                steps[event["id"], event["cat"], event["name"]].append(
                    (event["ts"], event["ph"], written[track(event), event["ts"]]))
        arrows = defaultdict(list)
        for (_, category, _), arrow in steps.items():
            assert len({step[0] for step in arrow}) == len(arrow)
            arrow.sort()
            assert "".join(step[1] for step in arrow) in ("sf", "stf")
            arrows[category].append([step[2] for step in arrow])
        return arrows

    def _follow_links(self) -> list[tuple[Event, Event]]:
        opens = {s["bind_id"]: s for s in self.slices if s.get("flow_out")}
        assert all(int(key, 16) >= 2**40 for key in opens)
        links = [(opens[s["bind_id"]], s) for s in self.slices if s.get("flow_in")]
        assert all(first["ts"] < then["ts"] and "flow_out" not in then for first, then in links)
        return links
