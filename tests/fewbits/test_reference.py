"""docs/cli.md and docs/api.md, held against the real parser and the real names."""

import argparse
import inspect
import pkgutil
import re
import shlex
from dataclasses import fields, is_dataclass

import pytest
from manual import read, rows, sections, spans

import fewbits as fb
from fewbits import public
from fewbits.cli.main import COMMANDS, build_parser, parse
from fewbits_base.extras import has_extra

CLI, API = sections("docs/cli.md"), sections("docs/api.md")
(PARSERS,) = (action.choices for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
NAMES = sorted({*fb.__all__, *fb._WITH_AN_EXTRA})
CLASSES = [
    name for name in fb.__all__ if inspect.isclass(found := getattr(fb, name)) and not issubclass(found, Exception)
]


def flag_rows(command):
    """By flag: its row in the command's section, or in a section of shared flags that this links to."""
    text = CLI[command] + "".join(CLI[anchor] for anchor in re.findall(r"]\(#(.+?)\)", CLI[command]))
    return {span.split()[0]: row for row in rows(text) for span in spans(row[0])}


def test_the_overview_lists_every_command():
    assert [name for row in rows(CLI["the-command-line"]) for name in spans(row[0])] == list(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_its_arguments_flags_choices_and_defaults(command):
    actions = [each for each in PARSERS[command]._actions if each.dest != "help" and each.help != argparse.SUPPRESS]
    documented = flag_rows(command)
    arguments = [each.metavar + "..." * (each.nargs in ("*", "+")) for each in actions if not each.option_strings]
    assert spans(CLI[command])[0] == " ".join(["fewbits", command, *arguments])
    assert set(documented) == {flag for each in actions for flag in each.option_strings}
    for action in (each for each in actions if each.option_strings):
        flags, default, meaning = documented[action.option_strings[-1]]
        assert {str(choice) for choice in action.choices or ()} <= set(spans(meaning)), flags
        assert (default == "required") == action.required, flags
        assert default == f"`{action.default}`" or not re.fullmatch(r"`[^`]+`", default), flags


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_has_examples_that_parse(command):
    examples = re.findall(r"(?m)^(?:examples?:)? +fewbits (.*?)(?:  .*)?$", PARSERS[command].format_help())
    assert {parse(shlex.split(example)).command for example in examples} == {command}


def entries(text):
    """Each name in the first column, with its parameters in brackets if it shows any."""
    return dict(re.fullmatch(r"([.\w]+)(.*)", span).groups() for row in rows(text) for span in spans(row[0]))


def parameters(function):
    """As the page writes them: no `self` and no types, and ... for a default that is no literal."""
    found = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in found if each.name != "self"]
    return re.sub(r"<(factory|function .*? at 0x\w+)>", "...", str(inspect.Signature(bare)))


def members(kind):
    """The public ones, with those that only an instance has."""
    on_instances = re.findall(r"self\.(\w+)", inspect.getsource(kind))
    declared = [each.name for each in fields(kind)] if is_dataclass(kind) else []
    return {name for name in (*dir(kind), *on_instances, *declared) if not name.startswith("_")}


def test_every_name_is_listed_with_its_parameters():
    text = "".join(text for anchor, text in API.items() if anchor not in ("other-modules", "other-results"))
    listed = {name: shown for name, shown in entries(text).items() if not name.startswith(".")}
    assert sorted(listed) == NAMES
    called = [name for name, shown in listed.items() if shown or not inspect.isclass(getattr(fb, name))]
    assert {name: listed[name] for name in called} == {name: parameters(getattr(fb, name)) for name in called}


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_has_its_declared_members_with_their_parameters(name):
    kind = getattr(fb, name)
    assert {*public.MEMBERS[name].split(), *public.RETIRED.get(name, "").split()} <= members(kind)
    found = {f".{member}": getattr(kind, member, None) for member in public.MEMBERS[name].split()}
    listed = {member: shown for member, shown in entries(API[name.lower()]).items() if member != name}
    assert listed == {member: parameters(value) if callable(value) else "" for member, value in found.items()}


def test_the_declared_names_of_other_modules_exist_and_are_listed():
    listed = {spans(module)[0]: sorted(spans(names)) for module, names, _ in rows(API["other-modules"])}
    assert listed == {module: sorted(names.split()) for module, names in public.ELSEWHERE.items()}
    for module, names in listed.items():
        if module != "bfv_runtime.client.pyfhel" or has_extra("pyfhel"):
            assert set(names) <= set(vars(pkgutil.resolve_name(module)))


def test_other_results_have_what_the_page_says():
    assert rows(API["other-results"])
    for _, kind, listed in rows(API["other-results"]):
        assert all(set(spans(listed)) <= members(pkgutil.resolve_name(name)) for name in spans(kind))


def test_the_page_on_contributing_has_every_make_target():
    targets = re.search(r"\.PHONY: (.*)", read("Makefile"))[1].split()
    assert set(re.findall(r"`make ([\w-]+)`", read("docs/contributing.md"))) == set(targets)
