import os
import subprocess

import pytest

from skerry.model.roles import Address
from skerry.spec import references, shell, templates

AWKWARD = """/a b/'c'"d"$(touch pwned)`e`\\f*%\n"""
PEERS = [Address(0, "h0", {"items": 1}), Address(1, "h1", {"items": 2})]
SCOPE = references.Scope(1, "h1", AWKWARD, {"items": 2}, {"db": PEERS}, {"key": "hush"})


@pytest.mark.parametrize(
    "script",
    [
        "printf '[%s]' x${instance.data}",
        'printf "[%s]" "x${instance.data}"',
        "printf '[%s]' 'x${instance.data}'",
        "# it's a comment\nprintf [%s] \\x${instance.data}",
        """: "it's" '"' \\"; printf '[%s]' x${instance.data}""",
        'v="$(printf %s. x${instance.data})"; printf "[%s]" "${v%.}"',
    ],
)
def test_a_reference_reaches_a_shell_command_as_one_word(script, tmp_path):
    argv = shell.command_line(script, SCOPE.value, env := {})
    printed = subprocess.check_output(argv, env=os.environ | env, cwd=tmp_path, text=True)
    assert (printed, os.listdir(tmp_path)) == (f"[x{AWKWARD}]", [])


def test_only_dotted_references_are_expanded():
    text = "%2F %(name)s {x} $$ ${HOME} ${A:-b.c} '\"\n $${instance.index} ${instance.index}"
    assert references.expand(text, SCOPE.value) == (
        "%2F %(name)s {x} $$ ${HOME} ${A:-b.c} '\"\n ${instance.index} 1"
    )


@pytest.mark.parametrize(
    ("script", "takes_over"),
    [
        ("nginx -g 'daemon off;' 2>&1", True),
        ("cd /srv && nginx", False),
        ("MODE=a nginx", False),
        ("nginx | tee log", False),
        ("exit 3", False),
    ],
)
def test_a_lone_program_takes_the_shells_place(script, takes_over):
    assert shell.command_line(script, SCOPE.value, {})[2].startswith("exec ") == takes_over


def test_a_template_loops_over_a_roles_instances():
    source = (
        "{% for p in roles.db %}{{ p.index }}={{ p.host }}:{{ p.ports.items }} {% endfor %}"
        "{{ roles.db.items }} {{ roles.db.instances | length }} "
        "${port.items} {{ secret.key }} ${a.b}\n"
    )
    rendered = templates.render("t", source, SCOPE, {"db": ["items"]})
    assert rendered == "0=h0:1 1=h1:2 h0:1,h1:2 2 2 hush ${a.b}\n"
    assert {"roles.db", "secret.key"} <= templates.references("t", source)


@pytest.mark.parametrize("opening", ["EOF", "'EOF'", "-EOF"])
def test_a_reference_in_or_after_a_here_document_is_its_value(opening):
    script = f"cat <<{opening}\nit's ${{instance.data}}\nEOF\nprintf %s ${{instance.data}}"
    argv = shell.command_line(script, lambda _: "a 'b' $c", env := {})
    assert (
        subprocess.check_output(argv, env=os.environ | env, text=True) == "it's a 'b' $c\na 'b' $c"
    )
