"""A function for each subcommand. Answers go to standard output, the rest to standard error."""

import contextlib
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import msgspec

from skerry import client, clusters
from skerry.cli import display
from skerry.cli.terminal import working
from skerry.client.logs import as_blocks, as_lines
from skerry.model.errors import AppError, AppNotFound, UsageError, suggest
from skerry.model.resources import parse_seconds, whole_number
from skerry.model.status import ENDED, NAME


def do_init(options: Namespace) -> None:
    from skerry.cli.starting_out import write_starters

    write_starters()


def do_completion(options: Namespace) -> None:
    from skerry.cli.completion import script

    print(script(options.shell))


def do_complete(options: Namespace) -> None:
    from skerry.cli.completion import candidates

    sys.stdout.writelines(f"{word}\n" for word in candidates(options.words))


def do_run(options: Namespace) -> int | None:
    target = options.target
    if re.search(r"\.py(:|$)", target) or (":" in target and not os.path.exists(target)):
        from skerry.cli.script import run_script

        return run_script(target, options.args, options.cluster)
    if options.args:
        raise UsageError(f"a spec takes no arguments, but got {options.args[0]!r}")
    from skerry.services.attached import run_spec

    run_spec(target, options.cluster)
    return None


def do_start(options: Namespace) -> None:
    if re.fullmatch(NAME, options.target) and not os.path.isfile(options.target):
        app = client.connect(options.target, options.cluster)
        app.start(**_waiting(options))
    else:
        app = client.start(options.target, options.cluster, **_waiting(options))
    _confirm(app)


def do_map(options: Namespace) -> None:
    from skerry.cli.mapping import run_map

    run_map(options, _timeout(options))


def do_stop(options: Namespace) -> None:
    app = _connect(options)
    app.stop(force=options.force, **_waiting(options))
    _confirm(app)


def do_destroy(options: Namespace) -> int | None:
    app = _connect(options)
    if not options.yes:
        print(
            f"Delete {app.name} with all its data and logs? [y/N] ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        if not (answer := sys.stdin.readline()):
            print(file=sys.stderr)
            raise UsageError("destroy needs to be confirmed", fix="add --yes")
        if answer.strip().lower() not in ("y", "yes"):
            print("Nothing was deleted.", file=sys.stderr)
            return 1
    with working("destroying"):
        app.destroy()
    print(f"{app.name} is destroyed", file=sys.stderr)
    return None


def do_flex(options: Namespace) -> None:
    app = _connect(options)
    app.flex(options.role, options.count, **_waiting(options))
    _confirm(app, changed=True)


def do_upgrade(options: Namespace) -> None:
    app = _connect(options)
    app.upgrade(options.spec, **_waiting(options))
    _confirm(app, changed=True)


def do_list(options: Namespace) -> None:
    apps = client.apps(options.cluster)
    _answer(options, apps, lambda: display.apps(apps))


def do_status(options: Namespace) -> int | None:
    if options.watch:
        from skerry.cli.watching import watch

        return watch(_connect(options), as_json=options.json)
    status = _connect(options).status()
    _answer(options, status, lambda: display.status(status))
    return None


def do_endpoints(options: Namespace) -> None:
    endpoints = _connect(options).endpoints(options.role)
    if not (options.json or display.endpoints(endpoints)):
        print(f"skerry: {options.name} has no ready instance with a port", file=sys.stderr)
    _answer(options, endpoints, lambda: display.endpoints(endpoints))


def do_explain(options: Namespace) -> None:
    role, index = _instance(options.role)
    instances = _connect(options).explain(role, index)
    _answer(options, instances, lambda: display.explanation(role, instances))


def do_plan(options: Namespace) -> None:
    changes = client.plan(options.spec, options.cluster, requests=options.requests)
    _answer(options, changes, lambda: display.changes(changes))


def do_check(options: Namespace) -> int:
    from skerry.cli.checking import check

    findings = []
    for each in check(options.cluster, _timeout(options) or 600):
        findings.append(each)
        if not options.json:
            mark = "ok" if each.ok else "FAILED"
            print(f"{mark:7}{each.step:17}{each.seconds:5.1f} s  {each.detail}", flush=True)
    _answer(options, findings, str)
    return int(not findings[-1].ok)


def do_chaos(options: Namespace) -> None:
    seed = int.from_bytes(os.urandom(2)) if options.seed is None else options.seed
    kills = _connect(options).chaos(
        seed=seed,
        count=whole_number(options.count, "--count"),
        every=_duration(options.every, "--every"),
        kill=None if options.kill is None else [each.strip() for each in options.kill.split(",")],
        timeout=_timeout(options) or 300,
    )
    print(f"skerry: to make the same choices again, add --seed {seed}", file=sys.stderr)
    for each in kills:
        text = f"killed {each.victim}; it was over in {each.seconds:.2f} s"
        print(_json(each) if options.json else text, flush=True)


def do_convert(options: Namespace) -> None:
    from skerry.cli.converting import run_convert

    run_convert(options.files)


def do_schema(options: Namespace) -> None:
    from skerry.spec.types import json_schema

    print(msgspec.json.format(_json(json_schema())))


def do_logs(options: Namespace) -> None:
    role, index = _instance(options.role) if options.role else (None, None)
    tail = _tail(options)
    pieces = _connect(options)._log_pieces(role, index, options.follow, tail)
    for name, block in as_blocks(pieces):
        if options.json:
            lines = [line._asdict() for line in as_lines([(name, block)])]
            block = msgspec.json.Encoder().encode_lines(lines)
        elif index is None and name != "driver":
            label = f"{name} | ".encode()
            block = label + block.replace(b"\n", b"\n" + label)[: -len(label)]
        if block.isascii():  # decoding and encoding it would take longer than all the rest
            sys.stdout.buffer.write(block)
        else:
            sys.stdout.write(block.decode(errors="replace"))
        sys.stdout.flush()


def do_events(options: Namespace) -> None:
    tail = _tail(options)
    for event in _connect(options).events(follow=options.follow, tail=tail):
        text = _json(event) if options.json else display.event(event, options.name)
        print(text, flush=options.follow)


def do_metrics(options: Namespace) -> None:
    from skerry.web import metrics

    sys.stdout.write(metrics.render(_connect(options).status(vitals=True)))


def do_ui(options: Namespace) -> None:
    from skerry.web.server import Dashboard

    app = _connect(options)
    with Dashboard(app, options.port) as dashboard, contextlib.suppress(KeyboardInterrupt):
        print(dashboard.url, flush=True)
        print(f"skerry: showing {app.name} at that address, until Ctrl-C", file=sys.stderr)
        if not options.no_browser and sys.stdout.isatty():
            dashboard.browse()
        dashboard.wait()


def _tail(options: Namespace) -> int | None:
    if options.tail is not None and not options.tail.isdecimal():
        raise UsageError(f"--tail must be a number of lines, not {options.tail!r}")
    return None if options.tail is None else int(options.tail)


def _connect(options: Namespace) -> client.App:
    try:
        return client.connect(options.name, options.cluster)
    except AppNotFound as error:
        guess = suggest(options.name, clusters.resolve(options.cluster).app_names())
        raise AppNotFound(error.what, fix=guess if guess.endswith("?") else error.fix) from None


def _instance(text: str) -> tuple[str, int | None]:
    role, dot, index = text.partition(".")
    if dot and not index.isdecimal():
        raise UsageError(f"{text!r} is not a role or an instance", fix="write it like web or web.0")
    return role, int(index) if dot else None


def _waiting(options: Namespace) -> dict[str, Any]:
    return {"wait": not options.no_wait, "timeout": _timeout(options)}


def _timeout(options: Namespace) -> float | None:
    return None if options.timeout is None else _duration(options.timeout, "--timeout")


def _duration(text: str, option: str) -> float:
    if (seconds := parse_seconds(text)) is None:
        raise UsageError(f"{option} {text} is not a duration", fix="write 30s or 5m")
    return seconds


def _confirm(app: client.App, *, changed: bool = False) -> None:
    with contextlib.suppress(AppError):  # after --force, the record may be damaged
        text = display.summary(status := app.recorded_status())
        if changed and status.state in ENDED:
            text = f"the change is saved, but {text}; `skerry start {app.name}` runs it"
        print(text, file=sys.stderr)


def _answer(options: Namespace, value: object, as_text: Callable[[], str]) -> None:
    if text := _json(value) if options.json else as_text():
        print(text)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
