"""What is public stays so. To add to it, add the line that this test shows to the reference."""

import enum
import inspect
import re
from pathlib import Path

import launchlib
import pytest_gpulaunch
from launchlib import attributes
from pytest_gpulaunch import hookspecs

REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
MADE_BY_OTHERS = {"DeviceArray", "Event", "Graph", "Kernel", "KernelArg", "Module", "Stream"}
MADE_BY_OTHERS |= {"LaunchAttribute", "TensorMap"}
MADE_BY_OTHERS |= {"BoundKernel", "KernelResources", "LaunchRecord", "Signature"}
# These serve launchlib's own layers, and are promised to nobody.
INTERNAL_MEMBERS = {
    "KernelResources": {"barriers", "grid_counts_clusters", "needs_cluster"},
    "Signature": {"of", "parameters"},
}


def call_form(name, function):
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"


def class_lines(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("launchlib")]
    if attributes.LaunchAttribute in ours[1:]:
        yield call_form(name, kind)
        return
    if issubclass(kind, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in kind.__bases__)}"
        return
    if name in MADE_BY_OTHERS or issubclass(kind, enum.Enum):
        yield name
    else:
        yield call_form(name, kind)
    names = {each for base in ours for each in (*vars(base), *inspect.get_annotations(base))}
    names -= INTERNAL_MEMBERS.get(name, set())
    members = {each: getattr(kind, each, None) for each in sorted(names) if each[0] != "_"}
    values = [f".{each}" for each, member in members.items() if not inspect.isroutine(member)]
    if values and not issubclass(kind, enum.Enum):
        yield f"    {' '.join(values)}"
    for each, member in members.items():
        if inspect.isroutine(member):
            yield f"    .{call_form(each, member)}"


def listing(module, names):
    for name in names:
        value = getattr(module, name)
        if inspect.isclass(value):
            yield from class_lines(name, value)
        elif callable(value):
            yield call_form(name, value)


def section(title):
    return re.search(rf"^## {title}\n.*?```text\n(.*?)\n```", REFERENCE, re.M | re.S)[1].split("\n")


def test_launchlib():
    assert list(listing(launchlib, launchlib.__all__)) == section("launchlib")


def test_attributes():
    assert list(listing(attributes, attributes.__all__)) == section("launchlib.attributes")


def test_decorators():
    assert list(listing(pytest_gpulaunch, pytest_gpulaunch.__all__)) == section("pytest_gpulaunch")


def test_hooks():
    names = [name for name in vars(hookspecs) if name.startswith("pytest_gpulaunch_")]
    assert list(listing(hookspecs, names)) == section("Hooks")


def test_flags_and_ini_options(pytester):
    offered = pytester.runpytest_subprocess("--help").stdout.str()
    flags = set(re.findall(r"^  .*?(--gpulaunch(?:-[a-z-]+)?)", offered, re.M))
    documented = re.findall(r"^\| `(--gpu[a-z-]*)", REFERENCE, re.M)
    assert flags == {flag.replace("--gpu", "--gpulaunch") for flag in documented}
    assert set(re.findall(r"^  (gpu_\w+) \(", offered, re.M)) == set(
        re.findall(r"`(gpu_(?!info|timer|kernels)\w+)", REFERENCE)
    )
