"""`profile`: where compiled programs spend their time."""

from __future__ import annotations

import json
import os
import threading
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from congeal.inspection.compiled import KERNEL_HEADERS, KernelReport
from congeal.inspection.text import counted, duration, line_list, shorten, table
from congeal.runtime.errors import Location

if TYPE_CHECKING:
    from congeal.kernels.cpu.timing import TimedProgram, Timing

_MOST_EVENTS = 200_000  # in the trace; the totals have no limit
_GROUPINGS = "kernel", "line", "layer"


@dataclass(frozen=True)
class KernelTime:
    """The launches of one kernel of one program. `line` is the one that its time is charged to."""

    program: str
    kernel: KernelReport
    line: Location | None
    calls: int
    seconds: float


class Profile:
    """What `profile` records. It prints as tables.

    Attributes:
        calls: how many calls of compiled programs there were.
        seconds: the time inside them. It leaves out guards, Python and compiling.
    """

    def __init__(self) -> None:
        self.calls, self.seconds = 0, 0.0
        self._lock = threading.Lock()
        self._names: dict[TimedProgram, str] = {}
        self._totals: dict[TimedProgram, Any] = {}
        self._traced: list[tuple[str, int, Timing]] = []
        self._kernels: dict[str, list[KernelTime]] = {}
        self._event_count = self._dropped_events = 0

    def __enter__(self) -> Self:
        from congeal.kernels.cpu.profiling import add_listener

        add_listener(self._record)
        return self

    def __exit__(self, *exception: object) -> None:
        from congeal.kernels.cpu.profiling import remove_listener

        remove_listener(self._record)
        with self._lock:
            self._settle()
            self._names, self._totals = {}, {}  # so that the variants and their memory go

    def _record(self, program: TimedProgram, timing: Timing) -> None:
        with self._lock:
            if program not in self._names:
                name, number = program.name, 1
                while name in self._kernels:
                    name = f"{program.name}#{(number := number + 1)}"
                self._names[program], self._kernels[name] = name, []
            self.calls += 1
            self.seconds += (timing.end - timing.start) / 1e9
            self._totals[program] = self._totals.get(program, 0) + timing.totals
            launches, kept = int(timing.totals[:, 0].sum()), 0
            if self._event_count < _MOST_EVENTS:
                events = timing.events[: _MOST_EVENTS - self._event_count]
                thread, kept = threading.get_native_id(), len(events)
                self._traced.append((self._names[program], thread, timing._replace(events=events)))
                self._event_count += 1 + kept
            self._dropped_events += launches - kept

    def _settle(self) -> None:
        for program, totals in self._totals.items():
            name = self._names[program]
            self._kernels[name] = [
                KernelTime(name, KernelReport.of(kernel), kernel.leading_location, n, time / 1e9)
                for kernel, (n, time) in zip(program.kernels, totals.tolist(), strict=True)
            ]

    @property
    def kernels(self) -> list[KernelTime]:
        """The kernels that ran, the costliest first."""
        with self._lock:
            self._settle()
            ran = [row for rows in self._kernels.values() for row in rows if row.calls]
        return sorted(ran, key=lambda row: -row.seconds)

    def table(self, by: str = "kernel", limit: int | None = 20) -> str:
        """The costliest kernels, lines or layers; with a `limit` of None, all of them."""
        if by not in _GROUPINGS:
            raise ValueError(f"`by` must be one of {', '.join(_GROUPINGS)}, not {by!r}")
        seconds, calls = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        for row in self.kernels:
            seconds[key := _cells(row, by)] += row.seconds  # type: ignore[assignment]
            calls[key] += row.calls
        headers = {"kernel": ("program", *KERNEL_HEADERS), "line": ("line", "source")}.get(by, [by])
        ranked = seconds.most_common()
        shown = ranked[:limit]
        rows = [[*self._cost(time), f"{calls[key]:,}", *key] for key, time in shown]
        blanks = [""] * (len(headers) - 1)
        if rest := ranked[len(shown) :]:
            time, launches = sum(time for _, time in rest), sum(calls[key] for key, _ in rest)
            rows.append([*self._cost(time), f"{launches:,}", f"({len(rest)} more)", *blanks])
        rows.append([*self._cost(self.seconds - seconds.total()), "", "(no kernel)", *blanks])
        return table(["time>", "share>", "launches>", *headers], rows)

    def _cost(self, seconds: float) -> list[str]:
        return [duration(seconds), f"{seconds / (self.seconds or 1):.1%}"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which ui.perfetto.dev and chrome://tracing open."""
        with self._lock:
            self._settle()
            traced, kernels = list(self._traced), dict(self._kernels)
        origin, events = min((timing.start for *_, timing in traced), default=0), []

        def add(thread: int, start: int, end: int, fields: dict[str, Any]) -> None:
            times = {"ts": (start - origin) / 1e3, "dur": (end - start) / 1e3}
            events.append({"ph": "X", "pid": os.getpid(), "tid": thread, **times, **fields})

        described = {name: list(map(_trace_fields, rows)) for name, rows in kernels.items()}
        for name, thread, timing in traced:
            add(thread, timing.start, timing.end, {"name": name, "cat": "program"})
            for number, start, end in timing.events.tolist():
                add(thread, start, end, described[name][number])
        trace = {"traceEvents": events, "otherData": {"launches_left_out": self._dropped_events}}
        with open(path, "w", encoding="ascii") as file:
            file.write(json.dumps(trace))

    def __repr__(self) -> str:
        if not self.calls:
            return "No compiled program ran on the native CPU back end."
        summary = f"{counted(self.calls, 'call')} of compiled programs, {duration(self.seconds)}"
        return "\n\n".join([summary, self.table("kernel"), self.table("line")])


def _cells(row: KernelTime, by: str) -> tuple[str, ...]:
    if by == "kernel":
        return row.program, *row.kernel.cells()
    if by == "layer":
        return (row.kernel.layer or "(no layer)",)
    if row.line is None:
        return "(no line)", ""
    source = row.line.quote().partition("\n    ")[2]
    return f"{line_list([row.line])} in {row.line.function}", shorten(source, 80)


def _trace_fields(row: KernelTime) -> dict[str, Any]:
    kernel = row.kernel
    details = {"lines": list(map(str, kernel.lines)), "ops": " ".join(kernel.ops)}
    name = f"{kernel.name} {line_list([row.line] if row.line else [])}".rstrip()
    return {"name": name, "cat": "kernel", "args": details | {"layer": kernel.layer}}


def profile() -> Profile:
    """Time every kernel that compiled programs launch inside a `with` block, in any thread.

    Each program runs as a variant that reads the clock, so nothing is paid outside the block.
    """
    return Profile()
