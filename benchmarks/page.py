"""The dashboard's first view and the report, as a run grows."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Page

from benchmarks.bench import AE, ENGINE_ID, PROJECT, Bench, bench, seconds
from benchmarks.chromium import chromium
from benchmarks.service import PRELOADED

_COUNTS = (1000, 10_000, 100_000)
# The chart, the leaders and the best program's diff, once they have been painted.
_READY = """async () => {
  const parts = ["#scores .dots", "#leaders a", "#diff ins"];
  do await new Promise(requestAnimationFrame);
  while (!parts.every((each) => document.querySelector(each)));
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""


@dataclass
class _Command:
    process: subprocess.Popen[str]
    peak_mb: float = 0

    def watch(self) -> None:
        """Samples its memory, since the kernel's own peak counts ours from before the exec."""
        with contextlib.suppress(psutil.NoSuchProcess):
            watched = psutil.Process(self.process.pid)
            while True:
                self.peak_mb = max(self.peak_mb, watched.memory_info().rss / 1e6)
                time.sleep(0.01)


def page(_: Path | None) -> None:
    """With the programs, of 5 KB each, cached by a proxy that has answered nothing about them."""
    columns = {}
    with chromium() as browser:
        for count in _COUNTS:
            with bench(programs=count) as here:
                here.ae("results", "best", PRELOADED)
                columns[f"{count:,}"] = _live(here, browser) | _report(here, browser)
    print(f"  {'Programs':44}" + "".join(f"{title:>12}" for title in columns))
    for what in next(iter(columns.values())):
        print(f"  {what:44}" + "".join(f"{each[what]:12,.1f}" for each in columns.values()))


def _live(here: Bench, browser: Browser) -> dict[str, float]:
    _restart_proxy(here)
    with browser.new_page() as tab:
        began = time.perf_counter()
        with _running(here, "dashboard", PRELOADED) as command:
            url = next(iter(command.process.stdout or ())).strip()
            figures = {
                "ae dashboard prints its address, ms": 1000 * (time.perf_counter() - began),
                "The first view in Chromium, ms": _view(tab, url),
                "The same view again, ms": _view(tab, url),
            }
    return figures | {"ae dashboard's peak memory, MB": command.peak_mb}


def _report(here: Bench, browser: Browser) -> dict[str, float]:
    _restart_proxy(here)
    target = here.folder / "report.html"
    arguments, began = ("results", "report", PRELOADED, "-o", str(target)), time.perf_counter()
    with _running(here, *arguments) as command:
        if command.process.wait():
            raise RuntimeError("The report was not written.")
    figures = {
        "ae results report, ms": 1000 * (time.perf_counter() - began),
        "The same command again, ms": 1000 * seconds(lambda: here.ae(*arguments)),
        "Its peak memory, MB": command.peak_mb,
        "Its file, MB": target.stat().st_size / 1e6,
    }
    with browser.new_page() as tab:
        return figures | {"Its first view in Chromium, ms": _view(tab, target.as_uri())}


def _restart_proxy(here: Bench) -> None:
    """The proxy keeps in memory what it has worked out, which would flatter a second figure."""
    here.ae("proxy", "stop")
    here.ae("experiment", "describe", PRELOADED)


def _view(tab: Page, url: str) -> float:
    """Returns the milliseconds from the start of the navigation."""
    tab.goto("about:blank")
    tab.goto(url)
    return float(tab.evaluate(_READY))


@contextlib.contextmanager
def _running(here: Bench, *arguments: str) -> Iterator[_Command]:
    words = [AE, "--project", PROJECT, "--engine", ENGINE_ID, *arguments]
    with subprocess.Popen(
        words, env=here.env, text=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        command = _Command(process)
        threading.Thread(target=command.watch, daemon=True).start()
        try:
            yield command
        finally:
            process.kill()
