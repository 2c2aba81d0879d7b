"""For every format: nothing is lost in silence, text stays text, and errors are clear."""

import copy
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from skerry.cli.converting import convert
from skerry.model.errors import UsageError
from skerry.spec import references, templates

SAMPLES = Path(__file__).parent / "samples"
DOCUMENTS = [
    "marathon.json",
    "Yarnfile",
    "skein.yaml",
    "slider/resources.json",
    "slider/appConfig.json",
]
SCOPE = references.Scope(7, "host", "", {}, {}, {})


def places(node, path=""):
    """Each value's container, key and path."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        at = f"{path}.{key}".lstrip(".") if isinstance(node, dict) else f"{path}[{key}]"
        yield node, key, at
        if isinstance(value, dict | list):
            yield from places(value, at)


@pytest.fixture(params=DOCUMENTS)
def sample(request, tmp_path):
    """A sample's document, and a function that converts an edited one in its place."""
    file = shutil.copytree(SAMPLES, tmp_path / "samples") / request.param
    files = sorted(file.parent.glob("*.json")) if "/" in request.param else [file]

    def convert_as(document):
        file.write_text(json.dumps(document))
        text, notes = convert(files)
        return text, [note.split(": ")[2] for note in notes if f"dropped: {file}: " in note]

    return yaml.safe_load(file.read_text()), convert_as


def test_every_value_shapes_the_spec_or_is_named(sample):
    document, convert_as = sample
    before, dropped = convert_as(document)
    for parent, key, path in list(places(document)):
        if isinstance(old := parent[key], dict | list) or path.startswith(tuple(dropped)):
            continue
        parent[key] = int(float(old)) + 1 if re.fullmatch(r"[\d.]+", str(old)) else f"{old}x"
        try:
            after, now_dropped = convert_as(document)
            assert after != before or path.startswith(tuple(now_dropped)), path
        except UsageError:
            pass
        parent[key] = old


def test_an_unknown_key_is_named_or_kept_wherever_it_is(sample):
    document, convert_as = sample
    mappings = [(p[key], f"{at}.") for p, key, at in places(document) if isinstance(p[key], dict)]
    for mapping, path in [(document, ""), *mappings]:
        mapping["novel"] = "unheard-of"
        try:
            text, dropped = convert_as(document)
            assert "unheard-of" in text or f"{path}novel" in dropped, path
        except UsageError as error:
            assert f"{path}novel must be" in str(error)  # noqa: PT017
        del mapping["novel"]


def test_any_mistake_is_a_usage_error_or_gives_a_spec(sample):
    document, convert_as = sample
    wrong = [None, True, -1, 0, 1e99, 0.5, "", " ", "/", "..", "a\0", "\ud800", "${a.b}", "x" * 300]
    wrong += [[], {}, [[]], [None], [{}], {"": {}}, {"a": None}]
    chance, specs = random.Random(1), 0
    for _ in range(150):
        edited = copy.deepcopy(document)
        parent, key, _ = chance.choice(list(places(edited)))
        parent[key] = chance.choice(wrong)
        try:
            specs += "roles" in yaml.safe_load(convert_as(edited)[0])
        except UsageError as error:
            assert error.what.isprintable()  # noqa: PT017
    assert specs > 30


def test_text_stays_text(converted):
    pieces = [*"${}%#:'\"\\\n\r\t -é\x1b\x85\u2028", "${port.http}", "$${", "{{", "NO", "0755", "~"]
    chance = random.Random(2)
    texts = ["".join(chance.choices(pieces, k=chance.randrange(8))) for _ in range(400)]
    texts = [f"{text}{'${COMPONENT_ID}' * (i % 2)}" for i, text in enumerate(texts)]
    files = [
        {"type": "TEMPLATE", "dest_file": f"f{i}", "properties": {"content": text}}
        for i, text in enumerate(texts)
    ]
    configuration = {"env": {f"V{i}": text for i, text in enumerate(texts)}, "files": files}
    component = {"name": "a", "launch_command": "true", "configuration": configuration}
    role = converted({"name": "app", "components": [component]})[0].roles["a"]
    for i, text in enumerate(texts):
        # After a $ the token is left, with a note.
        wanted = text if "$${COMPONENT_ID}" in text else text.replace("${COMPONENT_ID}", "7")
        assert references.expand(role.env[f"V{i}"], SCOPE.value) == wanted
        assert templates.render("", role.templates[f"conf/f{i}"].text, SCOPE, {}) == wanted


def test_notes_have_no_values_and_no_terminal_codes(converted):
    _, notes = converted({"id": "web", "cmd": "true", "labels": {"a\x1b[2J\nb": "hunter2"}})
    assert notes == r"dropped: in0.json: labels.a\x1b[2J\nb"


def skerry(*arguments):
    command = [sys.executable, "-m", "skerry", "convert", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_spec_goes_to_output_and_the_notes_to_error():
    done = skerry(SAMPLES / "Yarnfile")
    assert (done.returncode, yaml.safe_load(done.stdout)["name"]) == (0, "ledger")
    assert f"dropped: {SAMPLES / 'Yarnfile'}: version\n" in done.stderr


def test_an_unknown_file_exits_with_2_and_lists_the_formats(tmp_path):
    (tmp_path / "compose.yaml").write_text("services: {web: {image: nginx}}")
    done = skerry(SAMPLES / "Yarnfile", tmp_path / "compose.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    for name in "compose.yaml", "Yarnfile", "skein", "Slider", "Marathon", "Procfile":
        assert name in done.stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.json", None, "cannot be read"),
        ("a.yaml", b"", "it is empty"),
        ("a.json", b"// mine\n{}", "not valid JSON"),
        ("a.json", b'{"id": "a",\n"b",}', "line 2"),
        ("a.png", b"\x89PNG\0\xff", "cannot be converted"),
        ("notes.txt", b"web: remember the milk", "not in a known format"),
        ("Procfile", b"web: a\nnonsense", "line 2 is not NAME: COMMAND"),
        ("Procfile", b"web: a\nweb: b", "line 2 names web again"),
        ("a.json", b'{"id": "a", "cmd": "b", "cpus": "lots"}', "cpus must be a number"),
        ("a.json", b'{"id": "a", "cmd": "b", "instances": -1}', "roles.a.instances"),
        ("a.json", b'{"global": {}, "components": {}}', "give resources.json"),
    ],
)
def test_a_mistake_is_explained(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        convert([tmp_path / name])


@pytest.mark.parametrize("name", ["procfile/Procfile", "Yarnfile", "skein.yaml"])
def test_a_file_saved_on_windows_gives_the_same(tmp_path, name):
    file = shutil.copytree(SAMPLES, tmp_path / "samples") / name
    before = convert([file])
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert convert([file]) == before
