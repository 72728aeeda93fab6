"""CUDA C++ source, compiled for one device, and what it can say of its kernels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchlib.arguments.types import CType
from launchlib.capability.architecture import Target
from launchlib.compiler import compilers, includes, linking, reflection
from launchlib.compiler.compilers import Compiler
from launchlib.compiler.elf import LOCAL, Elf
from launchlib.compiler.image import Image
from launchlib.compiler.loading import read_members
from launchlib.compiler.symbol_types import certain_types, inferred_types
from launchlib.compiler.symbols import (
    choices,
    instances_of,
    matching_symbols,
    not_found,
    prototype,
)
from launchlib.compiler.unit import CompilerName, Unit
from launchlib.errors import CompileError, KernelNotFoundError


class Part:
    """One source of a program, built."""

    def __init__(
        self, compiler: Compiler, unit: Unit, target: Target, instances: Sequence[str]
    ) -> None:
        self._compiler, self._target, self._instances = compiler, target, instances
        self._plain = unit
        self.unit = unit.for_target(target)
        self.output = compilers.build(compiler, self.unit, instances)
        if not self.output.code:
            raise CompileError(f"options {list(unit.options)} leave no code to load. Remove them.")
        (self.image,) = read_members(self.output.code, f"the code built from {unit.file_name}")
        self.entries = self.image.entries or {}
        self._listed = dict(zip(instances, self.output.lowered_names, strict=False))
        self._answers: dict[str, reflection.Answer | None] = {}
        self._types: dict[str, tuple[CType, ...]] | None = None

    @property
    def static_kernels(self) -> list[str]:
        symbols = Elf(self.output.code).symbols
        return [
            each.name for each in symbols if each.binding == LOCAL and each.name in self.entries
        ]

    def headers_changed(self) -> bool:
        now = includes.scan(self.unit, self._compiler.header_folders())
        return tuple(now.digests.items()) != self.output.headers

    def debug_image(self) -> bytes:
        unit = self._plain.for_target(replace(self._target, virtual=False)).with_options("-G")
        return compilers.build(self._compiler, unit, self._instances).code

    def parameter_types(self) -> dict[str, tuple[CType, ...]]:
        """The types of every kernel that has them, by symbol. A pass can take seconds."""
        if self._types is None:
            types = {each: certain_types(each) for each in self.entries}
            ways = {each: self._ways_to_ask(each) for each in types if types[each] is None}
            while asked := {each: way for each in ways if (way := next(ways[each], None))}:
                self._ask(list(asked.values()))
                for symbol, way in asked.items():
                    answer = self._answers[way]
                    if answer and prototype(answer.symbol or symbol) == prototype(symbol):
                        types[symbol] = answer.types
                        del ways[symbol]
            self._types = {each: found for each, found in types.items() if found is not None}
        return self._types

    def _ways_to_ask(self, symbol: str) -> Iterator[str]:
        name, parameters = prototype(symbol)
        if name.startswith("_Z"):
            return
        ways = [name] if parameters is None else [reflection.with_parameters(parameters), name]
        # A lambda's type has no name to ask by.
        yield from (each for each in ways if is_expression(each) and "{" not in each)
        if parameters is None and (
            qualified := reflection.qualified_name(self._compiler, self.unit, name)
        ):
            yield qualified

    def resolve(self, expression: str) -> str | None:
        """The symbol that the compiler would give a kernel, whether or not it was built."""
        if not is_expression(expression):
            return None
        if symbol := self._listed.get(expression):
            return symbol
        self._ask([expression])
        answer = self._answers[expression]
        return answer.symbol if answer else None

    def _ask(self, expressions: list[str]) -> None:
        if new := [each for each in dict.fromkeys(expressions) if each not in self._answers]:
            answers = reflection.reflect(self._compiler, self.unit, new)
            self._answers.update({each: answers.get(each) for each in new})


class Program:
    """An image, and the sources that can say more about its kernels."""

    def __init__(
        self, compiler: CompilerName, parts: Sequence[Part], target: Target, link_for: Target | None
    ) -> None:
        self.compiler = compiler
        self.log = "\n".join(filter(None, (part.output.log for part in parts)))
        self._parts = parts
        read = parts[0].image
        if link_for:
            cubins = [(part.unit.file_name, part.output.code) for part in parts]
            debug = not compilers.LINE_OPTIONS.isdisjoint(parts[0].unit.options)
            (read,) = read_members(linking.link(cubins, link_for, debug), "the linked code")
        self.image = Image(read.data, target, read.entries, read.ptx_version)
        self._part_with = {symbol: part for part in parts for symbol in part.entries}

    def debug_images(self) -> list[bytes]:
        """A cubin of each source, built with `-G` and not linked, to read its DWARF."""
        # With a header that has changed, the build would describe other code than that loaded.
        if any(part.headers_changed() for part in self._parts):
            return []
        return [part.debug_image() for part in self._parts]

    def find(self, name: str, declaration: str | None) -> tuple[str, tuple[CType, ...]]:
        """A kernel's symbol and parameter types. `declaration` chooses between overloads."""
        symbol = self._symbol(name, declaration)
        part = self._part_with[symbol]
        types = certain_types(symbol)
        if types is not None or (types := part.parameter_types().get(symbol)) is not None:
            return symbol, types
        if declaration is None and not symbol.startswith(("_Z", "__nv_static_")):
            raise CompileError(
                f"the compiler cannot tell the parameter types of {name!r}: another function or "
                "a macro has that name, a -D option redefines a keyword, or a header has gone. "
                "Mend that, or pass its parameters as signature=."
            )
        return symbol, inferred_types(symbol, part.entries[symbol].parameters)

    def _symbol(self, name: str, declaration: str | None) -> str:
        symbols = self._part_with
        matches = matching_symbols(name, symbols)
        if len(only := matches or instances_of(name, symbols)) == 1:
            return only[0]
        ways = [] if matches else [name]
        if declaration is not None:
            parameters = declaration.replace("__grid_constant__", "")
            ways.append(f"static_cast<void(*)({parameters})>({name})")
        exists_in_source = False
        for way, part in itertools.product(ways, self._parts):
            if symbol := part.resolve(way):
                # The symbols of a file's own kernels can differ from one pass to the next.
                same = [each for each in part.entries if prototype(each) == prototype(symbol)]
                if same:
                    return same[0]
                exists_in_source = True
        if exists_in_source:
            cause = (
                f"is in the source, but was not instantiated. Compile with instantiate=[{name!r}]"
            )
        elif matches and declaration is None:
            cause = (
                "is overloaded. Choose one by passing its parameters as signature=, "
                f"or ask for one of: {choices(matches)}"
            )
        elif matches:
            cause = f"has no overload that takes ({declaration}). Copy one's parameter list"
        elif instances := instances_of(name, symbols):
            cause = (
                f"is a template. Ask for one of: {choices(instances)}. "
                "For another instance, list it in instantiate=[...]"
            )
        else:
            error = not_found(name, symbols)
            raise KernelNotFoundError(f"{error} A template's instances go in instantiate=[...].")
        raise KernelNotFoundError(f"{name!r} {cause}.")


def is_expression(text: str) -> bool:
    """Whether `text` can only be an expression when it is written into the source."""
    depths = [0, *itertools.accumulate((each in "([{") - (each in ")]}") for each in text)]
    is_nested = min(depths) == 0 == depths[-1]
    breaks_out = any(mark in text for mark in (*';#"\\', "//", "/*", "<...>"))
    return bool(text.strip()) and text.isprintable() and is_nested and not breaks_out
