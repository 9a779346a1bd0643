"""What each role of a simulated cluster did, in the order of that run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from warpwright._launch.simulation import Activity, Run
from warpwright._launch.simulation.findings import numbered
from warpwright.pictures._svg import (
    FAINT_INK,
    INK,
    MARGIN,
    RULE,
    WIDTH,
    Picture,
    Sheet,
    colour,
    shortened,
    width_of,
)

_STUCK = "never ended"
_COLOURS = {
    "wait": "#dde1e6",
    "load": colour(0, 2),
    "mma": colour(1, 2),
    "store": colour(2, 2),
    "tmem-load": colour(5, 1),
    "tmem-store": colour(6, 2),
    _STUCK: "#ff9a9a",
    "signal": INK,
}
_LEFT, _RIGHT, _TRACK, _SIGNAL = 104, WIDTH - MARGIN, 15, 6
_STEPS_PER_STRIP, _DEFAULT_STRIPS = 64, 2

_Actors = dict[tuple[str, ...], list[Activity]]  # by the lines of their heading
_Bar = tuple[Activity, float, float]  # with its left and right ends


def timeline(run: Run, *, start: int | None = None, stop: int | None = None) -> Picture:
    """Draws each role's waits, signals, copies and MMAs. Left to right is order, and not time.

    `start` and `stop` choose steps as a slice would. By default a long run shows its beginning, or
    its end if it did not complete.
    """
    if not isinstance(run, Run):
        raise TypeError(f"{run!r} is not a Run")
    if run.trace is None:
        raise ValueError("this run has no trace; simulate it with trace=True")
    actors, total = _renumbered(_actors(run.trace))
    steps = range(total)[start:stop]
    if stop is None:
        most = _STEPS_PER_STRIP * _DEFAULT_STRIPS
        steps = steps[:most] if run.completed or start is not None else steps[-most:]

    sheet = Sheet(f"One run of {run.kernel} on {run.target}, seed {run.seed}")
    shown = f"Steps {steps[0]} to {steps[-1]} of {total}" if steps else f"None of {total} steps"
    sheet.paragraph(f"{shown}. This is order, not time: a longer bar does not take longer.")
    _draw_legend(sheet, {_kind(each) for activities in actors.values() for each in activities})
    for first in range(0, len(steps), _STEPS_PER_STRIP):
        pitch = (_RIGHT - _LEFT) / min(len(steps), _STEPS_PER_STRIP)
        _draw_strip(sheet, actors, steps[first : first + _STEPS_PER_STRIP], pitch)
    return sheet.picture()


def _kind(activity: Activity) -> str:
    return _STUCK if activity.end is None and activity.kind == "wait" else activity.kind


def _actors(trace: Sequence[Activity]) -> _Actors:
    """A warpgroup's warps are drawn as one if they have the same role, or run the same lines."""
    by_warp = defaultdict(list)
    has_roles = any(each.role for each in trace)
    for each in trace:
        if each.role or not has_roles:
            by_warp[each.cta, each.warp].append(each)
    teams = defaultdict(list)
    for (cta, warp), own in sorted(by_warp.items()):
        teams[cta, warp // 4, own[0].role or frozenset(each.ptx_line for each in own)].append(own)

    ctas = sorted({cta for cta, _ in by_warp}, key=lambda cta: cta[::-1])
    actors: _Actors = {}
    for team in teams.values():
        first = team[0][0]
        heading = [first.role, numbered("warp", (own[0].warp for own in team))]
        heading += [f"CTA {ctas.index(first.cta)}"] * (len(ctas) > 1)
        # The first warp that runs a line speaks for the rest.
        speakers = {each.ptx_line: each.warp for own in reversed(team) for each in own}
        spoken = (each for own in team for each in own if speakers[each.ptx_line] == each.warp)
        actors[tuple(filter(None, heading))] = _condensed(spoken)
    return actors


def _condensed(activities: Iterable[Activity]) -> list[Activity]:
    """Drops the waits that passed at once, and joins the boxes in which one tile is loaded."""
    kept: list[Activity] = []
    for each in sorted(activities, key=lambda each: each.begin):
        if each.kind == "load" and kept and _continues(each, kept[-1]):
            kept[-1] = replace(kept[-1], end=each.end)
        elif each.kind != "wait" or each.end != each.begin:
            kept.append(each)
    return kept


def _continues(later: Activity, earlier: Activity) -> bool:
    overlaps = earlier.end is None or earlier.end > later.begin
    return overlaps and (later.ptx_line, later.subject) == (earlier.ptx_line, earlier.subject)


def _renumbered(actors: _Actors) -> tuple[_Actors, int]:
    """Without the steps at which nothing that is drawn begins or ends."""
    marks = {mark for own in actors.values() for each in own for mark in (each.begin, each.end)}
    step = {mark: i for i, mark in enumerate(sorted(mark for mark in marks if mark is not None))}

    def moved(each: Activity) -> Activity:
        end = None if each.end is None else step[each.end]
        return replace(each, begin=step[each.begin], end=end)

    return {heading: list(map(moved, own)) for heading, own in actors.items()}, len(step)


def _draw_legend(sheet: Sheet, kinds: set[str]) -> None:
    x: float = MARGIN
    for kind in filter(kinds.__contains__, _COLOURS):
        width = 3 if kind == "signal" else 16
        sheet.box(x, sheet.y + 1, width, 11, _COLOURS[kind])
        sheet.text(x + width + 4, sheet.y + 6.5, kind)
        x += width + width_of(kind) + 20
    sheet.y += 20


def _draw_strip(sheet: Sheet, actors: _Actors, steps: range, pitch: float) -> None:
    def x_of(step: int | None) -> float:
        within = steps.stop if step is None else min(max(step, steps.start), steps.stop)
        return _LEFT + pitch * (within - steps.start)

    for step in steps[::8]:
        sheet.text(x_of(step), sheet.y + 6, str(step), size=9, fill=FAINT_INK)
    sheet.y += 13
    for heading, own in actors.items():
        top = sheet.y
        sheet.box(MARGIN, top, _RIGHT - MARGIN, 1, RULE)
        for i, line in enumerate(heading):
            words = shortened(line, _LEFT - MARGIN - 4)
            sheet.text(MARGIN, top + 12 * (i + 1), words, fill=FAINT_INK if i else INK)
        waits: list[_Bar] = []
        operations: list[_Bar] = []
        for each in own:
            if each.begin >= steps.stop or (each.end is not None and each.end < steps.start):
                continue
            if each.kind == "signal":
                sheet.box(x_of(each.begin), top + 1, 3, _SIGNAL, INK, _tip(each))
            else:
                bar = each, x_of(each.begin), x_of(each.end)
                (waits if each.kind == "wait" else operations).append(bar)
        sheet.y += _SIGNAL + 3
        _draw_tracks(sheet, waits)
        _draw_tracks(sheet, operations)
        sheet.y = max(sheet.y, top + 12 * len(heading) + 6) + 2
    sheet.y += 8


def _draw_tracks(sheet: Sheet, bars: Iterable[_Bar]) -> None:
    """Puts each bar on the first track where it and its label have room."""
    taken: list[float] = []
    for activity, left, end in bars:
        right = max(end, left + 3)
        label = shortened(re.sub(r" of rank \d+", "", activity.subject), 200, 9)
        room = width_of(label, 9) + 4
        at = left if left + room <= right else right if right + room <= _RIGHT else left - room
        track = next((i for i, used in enumerate(taken) if used < min(left, at)), len(taken))
        taken[track : track + 1] = [max(right, at + room)]
        y = sheet.y + _TRACK * track
        sheet.box(left, y, right - left, _TRACK - 2, _COLOURS[_kind(activity)], _tip(activity))
        sheet.text(at + 2, y + _TRACK / 2 - 1, label, size=9)
    sheet.y += _TRACK * len(taken)


def _tip(activity: Activity) -> str:
    # The outermost line is the kernel's own, and not a library's.
    file, line = activity.frames[-1][:2] if activity.frames else (activity.file, activity.line)
    return f"{activity.kind}: {activity.subject}, at {Path(file).name}:{line}"
