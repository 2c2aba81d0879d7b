"""The references are what tools/make-reference writes, and it leaves nothing out."""

import importlib
import inspect
import re
import subprocess
import sys

import msgspec
import pytest
from docs.manual import ROOT
from docs.shell_lines import check_command

import skerry
from skerry import data, testing
from skerry.cli.grammar import COMMANDS
from skerry.spec import types

REFERENCE = ROOT / "docs" / "reference"


def test_they_are_up_to_date(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools" / "make-reference", tmp_path], check=True)
    kept, made = ({f.name: f.read_bytes() for f in d.iterdir()} for d in (REFERENCE, tmp_path))
    stale = sorted({name for name, _ in kept.items() ^ made.items()})
    assert stale == [], "run tools/make-reference"


@pytest.mark.parametrize("module", [skerry, data, testing])
def test_every_export_has_an_entry(module):
    titles = re.findall(r"(?m)^#+ (.*)", (REFERENCE / "api.md").read_text())
    assert {f"{module.__name__}.{name}" for name in module.__all__} <= {*titles}


def test_every_command_has_an_example_that_parses():
    examples = re.findall(r"For example, `(.*)`", (REFERENCE / "commands.md").read_text())
    assert [each.split()[1] for each in examples] == list(COMMANDS)
    for each in examples:
        check_command(each)


def test_every_key_has_a_row_and_is_explained():
    sections = (REFERENCE / "specs.md").read_text().split("\n## ")[1:]
    rows = {each.split()[0]: re.findall(r"(?m)^\| `(\w+)`", each) for each in sections}
    explained = re.findall(r"[`{ ](\w+)[`:]", (ROOT / "docs" / "specs.md").read_text())
    for name in types.json_schema()["$defs"]:
        keys = [field.name for field in msgspec.structs.fields(getattr(types, name))]
        assert rows[name] == keys
        assert {*keys} <= {*explained}


@pytest.mark.parametrize("name", ["skerry", "skerry.data", "skerry.mesos", "skerry.yarn"])
def test_every_public_signature_can_be_inspected(name):
    module = importlib.import_module(name)
    values = [getattr(module, each) for each in dir(module)]
    members = [member for each in filter(inspect.isclass, values) for member in vars(each).items()]
    values += [value for key, value in members if key == "__init__" or not key.startswith("_")]
    assert [inspect.signature(each) for each in values if inspect.isfunction(each)]
