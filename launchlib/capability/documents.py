"""Reading the versioned JSON documents that hold profiles and reports."""

import json
import os
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeVar, cast, final

from launchlib.capability.names import nearest
from launchlib.errors import FormatError

_T = TypeVar("_T")

MIB = 1 << 20
_LARGEST_INTEGER = 2**63 - 1
_INTEGER = re.compile(r" *-?[0-9]{1,19} *")
_LONGEST_QUOTE = 60


@final
@dataclass(frozen=True, slots=True)
class Field:
    """A value in a document. Each accessor returns a checked value or raises `FormatError`."""

    value: object
    source: str
    path: str = ""

    def fail(self, complaint: str) -> NoReturn:
        """Raise `FormatError` with the file, this field and then `complaint`, on one line."""
        line = f"{self.source}: {self.path or 'the document'} {complaint}"
        raise FormatError(" ".join(line.splitlines())) from None

    def __getitem__(self, key: str) -> "Field":
        """A member that must be present."""
        member = self._member(key)
        if key not in self._mapping():
            member.fail("is missing.")
        return member

    def get(self, key: str) -> "Field | None":
        """A member, or `None` if it is absent or null."""
        member = self._member(key)
        return None if member.value is None else member

    def members(self) -> dict[str, "Field"]:
        return {key: self._member(key) for key in self._mapping()}

    def refuse_misspellings(self, known: Collection[str]) -> None:
        """Other members are ignored, but a misspelt optional one must not pass for absent."""
        present = self._mapping()
        absent = [key for key in known if key not in present]
        for key in present:
            if key not in known and (meant := nearest(key, absent, cutoff=0.85)):
                self._member(key).fail(f"is not a field. Did you mean {meant!r}?")

    def elements(self) -> list["Field"]:
        if not isinstance(self.value, list):
            self._expected("a list")
        return [
            Field(element, self.source, f"{self.path}[{index}]")
            for index, element in enumerate(self.value)
        ]

    def text(self) -> str:
        if not isinstance(self.value, str):
            self._expected("a string")
        return self.value

    def boolean(self) -> bool:
        if not isinstance(self.value, bool):
            self._expected("true or false")
        return self.value

    def integer(self, minimum: int = 0, maximum: int = _LARGEST_INTEGER) -> int:
        value = self.value
        # Some tools write 1024 as 1024.0, or as "1024".
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, str) and _INTEGER.fullmatch(value):
            value = int(value)
        if not isinstance(value, int) or isinstance(value, bool):
            self._expected("a whole number")
        if value < minimum:
            self._expected(f"at least {minimum:,}")
        if value > maximum:
            self._expected(f"at most {maximum:,}")
        return value

    def number(self) -> float:
        value = self.value
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and abs(cast(float, value)) <= sys.float_info.max):
            self._expected("a finite number")
        return float(cast(float, value))

    def choice(self, choices: Collection[_T]) -> _T:
        by_text = {str(choice).casefold(): choice for choice in choices}
        typed = self.text().strip().casefold()
        if typed not in by_text:
            self._expected(" or ".join(map(json.dumps, by_text)))
        return by_text[typed]

    def parse(self, parser: Callable[[str], _T]) -> _T:
        """A string, passed through a `parser` that raises `ValueError`."""
        text = self.text()
        try:
            return parser(text)
        except ValueError as error:
            self.fail(f"is wrong: {str(error).replace(text, _shorten(text))}")

    def _mapping(self) -> dict[str, object]:
        if not isinstance(self.value, dict):
            self._expected("an object")
        return self.value

    def _member(self, key: str) -> "Field":
        path = f"{self.path}.{_shorten(key)}" if self.path else _shorten(key)
        return Field(self._mapping().get(key), self.source, path)

    def _expected(self, what: str) -> NoReturn:
        self.fail(f"is {_quote(self.value)}; it must be {what}.")


@final
@dataclass(frozen=True, slots=True)
class DocumentFormat:
    """One kind of document, marked by its `format` and `version` members."""

    name: str
    version: int
    """The version that is written, and the newest that is read."""
    size_limit: int
    written_by: str
    """The command that makes such a document, for the remedy in errors."""

    def header(self) -> dict[str, object]:
        return {"format": self.name, "version": self.version}

    def read(self, path: str | os.PathLike[str]) -> Field:
        """The root of the document in a file."""
        source = os.fspath(path)
        try:
            with Path(path).open("rb") as file:
                content = file.read(self.size_limit + 1)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            Field(None, source).fail(f"cannot be read: {reason}.")
        return self.loads(content, source)

    def loads(self, content: bytes, source: str) -> Field:
        """The root of the document in `content`, which errors call `source`."""
        document = Field(None, source)
        if len(content) > self.size_limit:
            document.fail(
                f"is over {self.size_limit / MIB:g} MiB, the limit for a {self.name}. "
                f"{self._remedy}"
            )
        try:
            data = json.loads(content, object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            if not error.doc.strip():
                document.fail(f"is empty. {self._remedy}")
            document.fail(
                f"is not valid JSON, or is cut short (line {error.lineno}, column {error.colno}: "
                f"{error.msg.removesuffix(' at')}). {self._remedy}"
            )
        except UnicodeDecodeError:
            document.fail(f"is not UTF-8 or UTF-16 text, or is cut short. {self._remedy}")
        except RecursionError:
            document.fail(f"is nested too deeply to be a {self.name}. {self._remedy}")
        except _RepeatedKeyError as error:
            document.fail(f"has {_quote(error.args[0])} twice in one object. Keep one.")
        except ValueError:
            document.fail(f"holds a number with too many digits. {self._remedy}")
        return self.check(Field(data, source))

    def check(self, root: Field) -> Field:
        """`root`, once its header shows that it is of this kind and not too new."""
        if not isinstance(root.value, dict) or "format" not in root.value:
            root.fail(f'has no "format" field, so it is not a {self.name}. {self._remedy}')
        if (kind := root["format"]).value != self.name:
            kind.fail(f'is {_quote(kind.value)}, not "{self.name}". {self._remedy}')
        if (version := root["version"].integer(minimum=1)) > self.version:
            root["version"].fail(
                f"is {version}; this release reads a {self.name} up to version {self.version}. "
                "Upgrade pytest-gpulaunch."
            )
        return root

    @property
    def _remedy(self) -> str:
        return f"Write one with `{self.written_by}`."


class _RepeatedKeyError(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members: dict[str, object] = {}
    for key, value in pairs:
        if key in members:
            raise _RepeatedKeyError(key)
        members[key] = value
    return members


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _quote(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return _shorten(json.dumps(value, default=repr))
