"""compute-sanitizer's text: each record is a headline, then indented lines, all behind a prefix."""

import linecache
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

_PREFIX = "========="
_MOST_SHOWN = 5
_ABOUT_THE_RUN = re.compile(
    r"COMPUTE-SANITIZER|[A-Z]+ SUMMARY|Tracking kernels"
    r"|(Error: )?(process didn't terminate|Target application)"
)
_CAUTION = re.compile(r"(warn(ing)?|info):(?!.*(race reported|hazard detected))", re.I)
_FAILED_CALL = re.compile(r"Program hit (?P<error>.*) on CUDA API call to (?P<call>\w+)")
_HOST_FRAME = re.compile(r"\s*Host Frame: ?(?P<function>.*?) ?(\[0x\w+\] )?in (?P<file>.+)$")
_NVIDIA_LIBRARY = re.compile(r"lib(cu(blas|dnn|fft|rand|solver|sparse|tensor)|nccl|nv)")
_TORCH_LIBRARY = re.compile(r"lib(torch|c10)")
_PLACE = re.compile(r"(?P<code>.*) in (?P<file>.+?):(?P<line>\d+)(?: \[\d+ hazards?\])?$")
_FUNCTION = re.compile(r"(\w+)(?:<.*>)?(?:\(.*\))?[+:]0x[0-9a-f]+$")
_THREAD_OR_ADDRESS = re.compile(r"\(\d+,\d+,\d+\)|(?<!\+)0x[0-9a-f]+|[\d,]+ bytes (after|before)")


def summarise_file(log: Path) -> str | None:
    return summarise(log.read_text(errors="replace"), {}) if log.exists() else None


def summarise(text: str, sources: Mapping[str, str]) -> str | None:
    """The findings, those of many threads at one place as one. `sources` maps text to file name."""
    alike = defaultdict(list)
    records = list(_records(text))
    for record in [*map(_without_host_frames, records), *_unchecked_launches(records)]:
        if not (_CAUTION.match(record[0]) or _FAILED_CALL.match(record[0])):
            alike[_THREAD_OR_ADDRESS.sub("", "\n".join(record))].append(record)
    lines = []
    for first, *others in list(alike.values())[:_MOST_SHOWN]:
        for line in first:
            lines.append(line)
            if quoted := _source_line(line, sources):
                lines.append(f"        > {quoted}")
        if others:
            lines.append(f"    and {len(others):,} more like it")
    if len(alike) > _MOST_SHOWN:
        lines.append(f"and errors at {len(alike) - _MOST_SHOWN:,} more places")
    return "\n".join(lines) or None


def cautions(text: str) -> list[str]:
    """Warnings about the tool's own limits, which fail no test."""
    return ["\n".join(each) for each in _records(text) if _CAUTION.match(each[0])]


def _unchecked_launches(records: list[list[str]]) -> list[list[str]]:
    """Other calls fail on purpose, or return their error to code that may well look at it."""
    pending: list[tuple[bool, list[str]]] = []
    for record in records:
        if not (failed := _FAILED_CALL.match(record[0])):
            continue
        frames = filter(None, map(_HOST_FRAME.match, record))
        caller = next((each for each in frames if "/libcuda" not in f"/{each['file']}"), None)
        file = Path(caller["file"]).name if caller else ""
        by_torch = bool(_TORCH_LIBRARY.match(file))
        if failed["call"].startswith(("cudaGetLastError", "cudaPeekAtLastError")):
            # When torch comes upon an extension's error, the extension has not checked.
            pending = [each for each in pending if by_torch and not each[0]]
        elif "cudaLaunch" in failed["call"] and not _NVIDIA_LIBRARY.match(file):
            what = f" of {caller['function']} in {file}" if caller else ""
            headline = f"A launch{what} was refused, and nothing checked: {failed['error']}"
            pending.append((by_torch, [headline, "    Call cudaGetLastError() after each launch."]))
    return [record for _, record in pending]


def _without_host_frames(record: list[str]) -> list[str]:
    """They are mostly the interpreter's."""
    return [line for line in record if not line.lstrip().startswith(("Host Frame", "Saved host"))]


def _records(text: str) -> Iterator[list[str]]:
    lines = (line[len(_PREFIX) + 1 :] for line in text.splitlines() if line.startswith(_PREFIX))
    records: list[list[str]] = []
    for line in filter(str.strip, lines):
        if records and line.lstrip().startswith("in ") and "Host Frame" in records[-1][-1]:
            records[-1][-1] += f" {line.strip()}"  # With whole paths, a frame takes two lines.
        elif records and line.startswith("  "):
            records[-1].append(line.rstrip())
        else:
            records.append([line.strip()])
    return (record for record in records if not _ABOUT_THE_RUN.match(record[0]))


def _source_line(line: str, sources: Mapping[str, str]) -> str | None:
    """Sources given as strings share a name, so the function must tell them apart."""
    if not (place := _PLACE.match(line)):
        return None
    number, function = int(place["line"]), _FUNCTION.search(place["code"])
    texts = [text for text, name in sources.items() if Path(name).name == Path(place["file"]).name]
    if not texts:
        return linecache.getline(place["file"], number).strip()
    if function and len(texts) > 1:
        texts = [text for text in texts if re.search(rf"\b{function[1]}\s*\(", text)]
    candidates = {"".join(text.split("\n")[number - 1 : number]).strip() for text in texts}
    return candidates.pop() if len(candidates) == 1 else None
