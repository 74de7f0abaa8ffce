"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""
import base64
import json
import os
import subprocess
from pathlib import Path
from typing import Any

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update",
         "--remote-debugging-pipe", "--log-level=3"]


class Browser:
    """One tab. `problems` has its script errors and refused loads, `requests` what it fetched."""

    def __init__(self, profile: Path):
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        # Chromium reads commands from descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", *FLAGS,
             *as_root, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.unread = b""
        self.last_id = 0
        self.session: dict[str, str] = {}
        self.events: list[dict[str, Any]] = []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1200, 900)

    def close(self) -> None:
        """Chromium exits when its pipe closes."""
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()

    def _receive(self) -> Any:
        assert self.process.stdout
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read(1 << 16)
            assert chunk, "Chromium has exited"
            self.unread += chunk
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, **params: object) -> Any:
        assert self.process.stdin
        self.last_id += 1
        command = {"id": self.last_id, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self.last_id:
            pass
        assert "error" not in message, message
        return message["result"]

    def _seen(self, *methods: str) -> list[Any]:
        return [event["params"] for event in self.events if event["method"] in methods]

    @property
    def problems(self) -> list[Any]:
        return self._seen("Runtime.exceptionThrown", "Log.entryAdded")

    @property
    def requests(self) -> list[str]:
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    def resize(self, width: int, height: int) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def prefer(self, scheme: str) -> None:
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": scheme}])

    def open(self, path: Path) -> None:
        self._await("Page.loadEventFired", "Page.navigate", url=path.resolve().as_uri())

    def reload(self) -> None:
        self._await("Page.loadEventFired", "Page.reload")

    def _await(self, event: str, method: str, **params: object) -> None:
        self.events.clear()
        self.call(method, **params)
        while not self._seen(event):
            self._receive()

    def settle(self, until: str = "true") -> None:
        """Waits for a frame to be drawn, and for more until that expression holds."""
        self.evaluate(f"""(async () => {{
            const end = Date.now() + 30000;
            do await new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)));
            while (!({until}) && Date.now() < end);
        }})()""")

    def pdf(self) -> bytes:
        """The page on A4."""
        return base64.b64decode(self.call("Page.printToPDF", paperWidth=8.27,
                                          paperHeight=11.69)["data"])

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                           awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        return list(self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)"))

    def hover(self, selector: str) -> dict[str, float]:
        """Moves the mouse to the middle of an element, and returns that point."""
        point: dict[str, float] = self.evaluate(f"""{{
            const element = document.querySelector({json.dumps(selector)});
            element.scrollIntoView({{block: "center"}});
            const box = element.getBoundingClientRect();
            ({{x: box.x + box.width / 2, y: box.y + box.height / 2}})
        }}""")
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **point)
        return point

    def click(self, selector: str) -> None:
        point = self.hover(selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def drag(self, selector: str, start: float, end: float) -> None:
        """Drags across an element, from and to these fractions of its width."""
        point = self.hover(selector)
        width = self.evaluate(
            f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().width")
        for kind, at in [("mouseMoved", start), ("mousePressed", start), ("mouseMoved", end),
                         ("mouseReleased", end)]:
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1,
                      x=point["x"] + (at - 0.5) * width, y=point["y"])

    def press(self, key: str) -> None:
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key)
