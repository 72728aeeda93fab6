"""What is alive that was not before, and what holds it. Each step is dearer than the last."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from launchlib.harness import libraries
from launchlib.harness.census import Census
from launchlib.harness.leaks import Ledger, Made
from pytest_gpulaunch.checks.garbage import collect_young
from pytest_gpulaunch.checks.holders import Holder, Patterns, ReferenceGraph, path_to_show
from pytest_gpulaunch.checks.reach import reachable


class Leak(NamedTuple):
    what: str
    holder: str | None


class Retained:
    def __init__(self, ignored: Patterns) -> None:
        self.ledger, self.census = Ledger(), Census()
        self._ignored = ignored
        self._ignored_holders: dict[tuple[str, str], list[Holder]] = {}
        """Those that have held something before, and so are tried before any search."""

    def restart(self) -> None:
        self.ledger.clear()
        self.census.restart()

    def any(self) -> bool:
        """Whether there may be some."""
        self.census.recount()
        return bool(self.ledger.alive() or not self.census.is_complete() or self.census.grown())

    def may_be_held_by(self, root: object) -> bool:
        owners = {id(made.owner()) for made in self.ledger.alive()}
        return any(
            id(each) in owners or (self.census.counts(each) and self.census.blocks(each))
            for each in reachable([root])
        )

    def sift(self, keepers: Iterable[object]) -> bool:
        """Whether any remain that are not garbage, and that none of `keepers` holds."""
        collect_young()
        if not self.any():
            return False
        ignored = (each.value for group in self._ignored_holders.values() for each in group)
        self._excuse([*keepers, *ignored])
        if self._remain():
            gc.collect()
            return self._remain()
        return False

    def leaks(self) -> list[Leak]:
        """Those that `sift` left, less what an ignored holder has.

        Of torch's and CuPy's memory, only what a holder is found for. That leaves out a library's
        own caches, and what only its native code holds.
        """
        arrays: defaultdict[libraries.Block, list[object]] = defaultdict(list)
        for each in self.census.holders():
            for block in self.census.blocks(each):
                arrays[block].append(each)
        graph = ReferenceGraph(but_for=libraries.PACKAGES)
        ignored: dict[tuple[str, str], list[Holder]] = {}

        def is_ignored(holders: list[Holder]) -> bool:
            holder = next(filter(self._ignored.match, holders), None)
            if holder is not None and (path := (holder.module, holder.inside)) not in ignored:
                ignored[path] = self._ignored_holders[path] = graph.namesakes(holder)
            return holder is not None

        borrowed = [block for block in arrays if not block.nbytes]
        found = []
        for made in self.ledger.alive():
            borrowers = [
                each for b in borrowed if b.address in made.addresses for each in arrays[b]
            ]
            holders = graph.holders_of([made.owner(), *borrowers])
            if not is_ignored(holders):
                found.append(Leak(f"{made.what}, made at {made.line}", path_to_show(holders)))
        paths = {}
        for block in self.census.new():
            holders = graph.holders_of(arrays[block])
            if is_ignored(holders) or not (path := path_to_show(holders)):
                self.census.excuse([block])
            else:
                paths[block] = path
        sizes: Counter[tuple[str, str]] = Counter()
        for block in self.census.grown():
            sizes[paths[block], block.library] += block.nbytes
        return found + [
            Leak(f"{nbytes:,} bytes of {library} memory", path)
            for (path, library), nbytes in sorted(sizes.items())
        ]

    def _remain(self) -> bool:
        self.census.catch_up()
        return bool(self.ledger.alive() or self.census.grown())

    def _excuse(self, keepers: list[object]) -> None:
        """It stops once all is accounted for, so a cache costs no more as it grows."""
        waiting: dict[int, Made] = {id(made.owner()): made for made in self.ledger.alive()}
        census = self.census
        for each in reachable(keepers):
            if id(each) in waiting:
                self.ledger.excuse(waiting.pop(id(each)))
            elif census.counts(each):
                blocks = census.note(each)
                census.excuse(blocks)
                for borrowed in (block for block in blocks if not block.nbytes):
                    for key, made in list(waiting.items()):
                        if borrowed.address in made.addresses:
                            self.ledger.excuse(waiting.pop(key))
            else:
                continue
            if not waiting and census.is_complete() and not census.has_new():
                return
