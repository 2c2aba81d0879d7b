"""Specs as users type and save them."""

import json
import textwrap
import types

import jsonschema
import pytest
import yaml

import skerry
from skerry.model.resources import parse_seconds
from skerry.spec.types import json_schema

SHOP = """\
name: shop
x-common: &common {cpus: 2, memory: 512MiB}
roles:
  cache:
    <<: *common
    command: redis-server --port ${port.main} --dir ${instance.data}
    ports: {main: 6379}
    ready: {tcp: main}
  web:
    command: [python, -m, shop, --port, "${port.http}"]
    instances: 3
    ports: [http]
    after: [cache]
    env: {CACHE: "${roles.cache.main}", NAME: "Zoë"}
    stop: {drain: 500ms, grace: 30}
"""


@pytest.fixture
def write(tmp_path):
    def write(content, name="app.yaml"):
        path = tmp_path / name
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return path

    return write


def role(lines):
    return "name: app\nroles:\n  web:\n" + textwrap.indent(lines, "    ")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: f"# A shop\n---\n\n{text}\n\n---\n".encode(),
        lambda text: text.replace("\n", "  \n").rstrip().encode(),
    ],
)
def test_a_file_means_the_same_however_it_is_saved(write, save):
    assert skerry.load_spec(write(save(SHOP), "saved.yml")) == skerry.load_spec(write(SHOP))


def test_yaml_json_mappings_and_types_agree(write, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    plain, spec = yaml.safe_load(SHOP), skerry.load_spec(write(SHOP))
    as_json = write(json.dumps(plain, indent="\t").encode("utf-8-sig"), "app.json")
    assert skerry.load_spec(as_json) == skerry.load_spec(plain) == skerry.load_spec(spec) == spec
    assert (spec.roles["cache"].cpus, spec.roles["cache"].ports) == (2, {"main": 6379})


def test_any_kind_of_mapping_is_a_spec():
    plain = yaml.safe_load(SHOP)
    assert skerry.load_spec(types.MappingProxyType(plain)) == skerry.load_spec(plain)


def test_durations_whose_sum_is_inexact_are_accepted(write):
    text = role("command: x\nstop: {drain: 0.1, grace: 0.3}\nready: {command: x, timeout: 300.0}")
    assert skerry.plan(write(text))


def test_half_of_a_surrogate_pair_is_refused(write):
    with pytest.raises(skerry.SpecError, match=r"a\\ud83d' is not valid Unicode"):
        skerry.plan(write('{"name": "a", "roles": {"a": {"command": "a\\ud83d"}}}', "a.json"))


def test_the_schema_takes_a_good_spec_and_refuses_an_unknown_key():
    jsonschema.validate(yaml.safe_load(SHOP), json_schema())
    with pytest.raises(jsonschema.ValidationError, match="instnces"):
        jsonschema.validate(yaml.safe_load(SHOP.replace("instances", "instnces")), json_schema())


def test_no_value_is_changed_silently(write):
    values = ["NO", "on", "0755", "3.10", "12:30", "8080", "1e3", "null", "~", "0x1F", "2020-01-01"]
    env = "".join(f"\n  V{i}: {value}" for i, value in enumerate(values))
    web = skerry.load_spec(write(role(f"command: [echo, {', '.join(values)}]\nenv:{env}"))).roles[
        "web"
    ]
    assert web.command[1:] == list(web.env.values()) == values
    as_json = '{"name": "a", "roles": {"web": {"command": ["echo", 3.10, 1e3, true]}}}'
    assert skerry.load_spec(write(as_json, "a.json")).roles["web"].command[1:] == [
        "3.10",
        "1e3",
        "true",
    ]


def test_a_managers_own_settings_keep_clear_types_and_leave_the_rest_as_text(write):
    block = "command: x\nslurm: {a: 3, b: true, c: 0755, d: 3.10, e: '3', f: [1.5, NO, 1\u0663]}"
    assert skerry.load_spec(write(role(block))).roles["web"].slurm == (
        {"a": 3, "b": True, "c": "0755", "d": "3.10", "e": "3", "f": [1.5, "NO", "1\u0663"]}
    )


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (1.5, 1.5), ("250ms", 0.25), ("2 min", 120), ("1h30m", 5400), ("1D", 86400)]
    + [(0.1 + 0.2, 0.1 + 0.2), (str(1 / 3), 1 / 3), (1e-5, 1e-5), (-1, None)]
    + [(bad, None) for bad in ("", "soon", "1h30", "-1s", "1:30", "5 months")],
)
def test_durations(text, seconds):
    assert parse_seconds(text) == seconds


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            "command: x\ninstnces: 2",
            r"app.yaml:5: roles.web.instnces is not a known key\n.*'instances'",
        ),
        (
            "comand: x\ncpus: many\nstop: {gace: 1}",
            r"yaml:4: roles.web.comand is not a known key\n.*'command'\?\n"
            r"  also: roles.web.stop.gace, on line 6, is not a known key; did you mean 'grace'\?$",
        ),
        ("instances: 2", "roles.web.command is missing"),
        ("command: ' '", "command is empty"),
        ("command: x\ninstances: two", "instances must be a whole number, not 'two'"),
        ("command: x\ninstances: 010", "leading zero"),
        ("command: x\ninstances: -1", "at least 0"),
        ("command: x\ninstances: 1000000", "at most 100,000"),
        ("command: x\ncpus: 0", "above 0"),
        ("command: x\ncpus: 64", "roles.web can never be placed\n.*largest host"),
        ("command: x\nmemory: 512", "(?s)memory '512' is too small.*give the unit"),
        ("command: x\nrestart: allways", "did you mean 'always'"),
        ("command: x\nafter: db", r"write \[db\]"),
        ("command: x\nafter: [wbe]", "did you mean 'web'"),
        ("command: x\nafter: [web]", "cycle: web after web"),
        ("command: x\nports: [80]", "write {main: 80}"),
        ("command: x\nports: {a: 80}\ninstances: 2", "share their ports"),
        ("command: x ${port.http}", "add http to the role's ports"),
        ("command: x ${instance.indx}", "did you mean 'instance.index'"),
        ("command: x ${roles.db.main}", "does not exist"),
        ("command: x ${sys.user.dir}", r"write \$\${sys.user.dir}"),
        ("command: x ${secret.key}\nsecrets: {key: {env: PATH}}", "put it in env or a template"),
        (
            "command: x\nenv: {A: '${secret.k}'}\nsecrets: {k: {env: UNSET_1}}",
            "UNSET_1, which is not set",
        ),
        ("command: x\nsecrets: {k: hunter2}", "secrets.k must say where the secret is kept\n"),
        ("command: x\nreplicas: 2", "did you mean 'instances'"),
        ("command: x\nenv: {A: [1]}", "env.A must be text, not a list"),
        ("command: x\nenv: {A=B: 1}", "not a variable's name"),
        ("command: x\nready: {tcp: main}", "must name one of the role's ports"),
        ("command: x\nports: [a]\nready: {tcp: a, http: /}", "exactly one of"),
        ('command: x\nports: [a]\nready: {http: "/\\r\\nEvil: 1"}', "must be a path"),
        ("command: x\nstop: {grace: soon}", "stop.grace must be a duration"),
        ("command: x\non_change: SIGHOP", "did you mean 'SIGHUP'"),
        ("command: x ${instance.data}\nupgrade: {surge: 1}", "holds data"),
        ("command: x\nfiles: [missing.txt]", "missing.txt, which does not exist"),
        ("command: x\nfiles: {../out: app.yaml}", "would leave the instance's folder"),
        ("command: x\ntemplates: {/etc/x: {text: a}}", "would leave the instance's folder"),
        ("command: x\ntemplates: {a: '{% for %}'}", "templates.a cannot be rendered\n.*line 1"),
        ("command: x\ntemplates: {a: '{{ roles.wbe }}'}", "no attribute 'wbe'"),
        ("command: x\ncommand: y", "line 5: the key command is given twice"),
        ("command: [x, ${port.a}]", "put quotes round a reference"),
        ("command: !important x", "put quotes round it"),
        ("command: x\nenv: " + "[" * 100_000, "nested more than|not valid YAML"),
    ],
    ids=lambda value: value[:50],
)
def test_a_bad_role_is_refused_with_its_key_and_the_fix(write, lines, message):
    with pytest.raises(skerry.SpecError, match=message) as caught:
        skerry.plan(write(role(lines)), "local?cpus=8")
    assert "app.yaml" in str(caught.value).splitlines()[0]


BOMB = "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("- a", "not a mapping"),
        ("name: a\nroles: {}", "from 1 to"),
        ("name: ../a\nroles: {a: {command: x}}", "name cannot be '../a'"),
        ("name: a\nroles: {a/b: {command: x}}", "name cannot be 'a/b'"),
        ("name: a\n---\nname: b", "2 documents"),
        ("name: a\nroles:\n\tweb: {}", "spaces, not tabs"),
        ("```yaml\nname: a\n```", "remove the lines of backticks"),
        ("name: a\nlifetime:\xa01h\nroles: {}", "no-break spaces"),
        ("name: &a [*a]", "names no anchor"),
        ("name: é".encode("latin-1"), "save it as UTF-8"),
        (BOMB, "aliases are expanded"),
        ("#" * (5 << 20), "over 4 MiB"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_is_refused(write, content, message):
    with pytest.raises(skerry.SpecError, match=message):
        skerry.plan(write(content))
