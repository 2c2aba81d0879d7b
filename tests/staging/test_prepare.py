"""What is chosen for shipping, when digests change, and what is refused."""

import os
import stat
import subprocess
import sys
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from skerry import UsageError
from skerry.clusters.shared import code
from skerry.staging import Progress, cache, modules, packages, packing, prepare, progress


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [p for p in sys.path if p.startswith(sys.base_prefix)])
    return tmp_path


def touch(folder, *names, size=0):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"#" * size)


def files_archive(folder, *files):
    [archive] = prepare("shared", files=files, cache=folder / "cache").archives
    return archive


def local_modules(folder):
    """What is shipped from the test's own folder, whatever is installed with -e here."""
    files = modules.collect(str(folder), packed=False).files
    return {name for name, (path, _) in files.items() if path.startswith(os.getcwd())}


def test_shared_ships_nothing_and_keeps_the_import_path(folder):
    (folder / "beside.py").write_text("def main(*args): print(args)")
    runtime = prepare("shared", modules_from=".", cache=folder / "cache")
    assert runtime.archives == ()
    said = subprocess.check_output(runtime.command("beside", "$x", "-c"), cwd="/", text=True)
    assert said == "('$x', '-c')\n"


def test_shared_makes_python_the_caller_s_whatever_the_node_has(folder):
    (folder / "beside.py").write_text("import shutil\ndef main(): print(shutil.which('python'))")
    command = prepare("shared", modules_from=".", cache=folder / "cache").command("beside")
    said = subprocess.check_output(command, env={"PATH": "/nowhere"}, text=True)
    assert said == f"{os.path.dirname(sys.executable)}/python\n"


def test_local_modules_are_code_and_the_small_data_of_packages(folder):
    wanted = {"a.py", "pkg/__init__.py", "pkg/data/t.json", "space/b.py", "org/app/__init__.py"}
    touch(folder, *wanted, "table.csv", "data/x.csv", "space/x.csv", ".git/hook.py", "pkg/.env")
    touch(folder, "venv/pyvenv.cfg", "venv/x.py", "pkg/env/pyvenv.cfg", "pkg/__pycache__/a.pyc")
    touch(folder, "pkg/fits.bin", size=modules.MAX_DATA_FILE_BYTES)
    touch(folder, "pkg/large.bin", size=modules.MAX_DATA_FILE_BYTES + 1)
    (folder / "pkg/loop").symlink_to(".")
    (folder / "pkg/broken").symlink_to("nowhere")
    assert local_modules(folder) == wanted | {"pkg/fits.bin"}


def test_other_projects_in_a_home_folder_stay_behind(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    touch(folder, "a.py", "pkg/__init__.py", "Downloads/b.py")
    assert local_modules(folder) == {"a.py", "pkg/__init__.py"}


def test_a_module_that_is_hidden_here_is_not_shipped(folder):
    touch(folder, "app/twin.py", "late/twin/__init__.py", "late/random.py", "late/other.py")
    sys.path.append(str(folder / "late"))
    assert local_modules(folder / "app") == {"twin.py", "other.py"}


def test_too_many_local_files_are_refused_with_their_folder(folder):
    touch(folder, "pkg/__init__.py", *(f"pkg/images/{n}" for n in range(modules.MAX_FILES)))
    with pytest.raises(UsageError, match=r"5,000 files.*pkg/images"):
        local_modules(folder)


def test_files_arrive_as_they_are(folder):
    touch(folder, "in/a.py", "tree/.hidden", "tree/lib.a")
    (folder / "tree/empty").mkdir()
    archive = files_archive(folder, "in/a.py", "tree/")
    with tarfile.open(archive.build()) as tar:
        assert tar.getnames() == ["in/a.py", "tree/.hidden", "tree/empty", "tree/lib.a"]
    assert (archive.name, archive.suffix) == ("files", ".tar")


def test_the_digest_sees_an_edit_that_keeps_size_and_time(folder):
    (path := folder / "a").write_text("1")
    before, status = files_archive(folder, "a").digest, path.stat()
    assert files_archive(folder, "a").digest == before
    time.sleep(0.02)  # a tick of the file system's clock
    path.write_text("2")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert files_archive(folder, "a").digest != before
    assert not (folder / "cache").exists()


def test_builders_that_race_share_one_private_archive(folder, monkeypatch):
    touch(folder, "a")
    writes = []
    monkeypatch.setattr(packing, "write", lambda *_: writes.append(time.sleep(0.05)))
    with ThreadPoolExecutor() as threads:
        [path] = set(threads.map(lambda _: files_archive(folder, "a").build(), range(4)))
    assert len(writes) == 1
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o700]


def test_a_failed_build_leaves_no_archive(folder):
    touch(folder, "a")
    archive = files_archive(folder, "a")
    os.remove("a")
    with pytest.raises(UsageError, match="/a cannot be shipped"):
        archive.build()
    assert os.listdir("cache") == [".files.lock"]


def test_a_file_that_shrinks_while_it_is_packed_is_refused(folder, monkeypatch):
    (path := folder / "a").write_bytes(bytes(3 << 20))
    monkeypatch.setattr(Progress, "advance", lambda *_: os.truncate(path, 0))
    with pytest.raises(UsageError, match="it shrank"):
        files_archive(folder, "a").build()


@pytest.mark.parametrize(("days", "kept"), [(0.5, 6), (2, 3), (31, 1)])
def test_old_entries_are_pruned(folder, days, kept):
    for number in range(5):
        touch(folder, f"kind.{number}")
        os.utime(f"kind.{number}", (time.time() - days * 86400,) * 2)
    assert cache.fetch(folder, "kind", "new", lambda file: file.write(b"x")).read_bytes() == b"x"
    assert len(list(folder.glob("kind.*"))) == kept


@pytest.mark.parametrize(
    ("environment", "options", "message"),
    [
        ("pakc", {}, "did you mean 'pack'"),
        ("gone.tar.gz", {}, "does not exist"),
        ("a", {}, "it is a folder"),
        ("a/x", {}, "damaged, or in another format"),
        ("empty.zip", {}, "has no Python"),
        ("old.zip", {}, r"it has Python 3\.6, and this is Python 3\.\d\d"),
        ("shared", {"files": ["gone"]}, "no such file"),
        ("shared", {"files": "a/x"}, "must be a list"),
        ("shared", {"files": ["x", "../x"]}, "both arrive as x"),
        ("pack", {"modules_from": "gone"}, "not a folder"),
    ],
)
def test_bad_input_is_refused_with_a_fix(folder, environment, options, message):
    touch(folder, "a/x", "x", "../x", size=10)
    for name, members in ("empty.zip", ["x"]), ("old.zip", ["bin/python", "lib/python3.6/os.py"]):
        with zipfile.ZipFile(name, "w") as archive:
            for member in members:
                archive.writestr(member, "")
    with pytest.raises(UsageError, match=message) as raised:
        prepare(environment, cache=folder / "cache", **options)
    assert raised.value.why
    assert raised.value.fix


@pytest.mark.parametrize(
    ("seconds", "terminal", "shown"),
    [
        (0.9, True, ""),
        (1, False, "skerry: up: 1MiB of 2MiB, 1.0 s\nskerry: up: 2MiB of 2MiB, 1.0 s\n"),
        (
            1,
            True,
            f"\r[{'#' * 12:-<24}] up: 1MiB of 2MiB, 1.0 s\r[{'#' * 24}] up: 2MiB of 2MiB, 1.0 s\n",
        ),
    ],
)
def test_progress_shows_after_a_second(capsys, monkeypatch, seconds, terminal, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "monotonic", lambda: 0)
    with Progress("up", 2 << 20) as bar:
        monkeypatch.setattr(progress, "monotonic", lambda: seconds)
        bar.advance(1 << 20)
        bar.advance(1 << 20)
    assert capsys.readouterr().err.replace(" ", "") == shown.replace(" ", "")


def test_progress_says_its_last_line_once(capsys, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", lambda: 0)
    with Progress("up", 1 << 20) as bar:
        monkeypatch.setattr(progress, "monotonic", lambda: 2)
        bar.advance(1 << 20)
    assert capsys.readouterr().err == "skerry: up: 1MiB of 1MiB, 2.0 s\n"


def test_a_venvs_own_programs_have_names_that_any_node_can_unpack():
    assert [
        name for name in packages.collect().files if not name.isascii() and name[:4] == "bin/"
    ] == []


def test_a_slow_unpacking_shows_signs_of_life_and_says_why_it_failed(tmp_path):
    command = ["sh", "-c", "until [ -e ticked ]; do sleep .05; done; echo full >&2; exit 2"]
    with pytest.raises(subprocess.CalledProcessError) as caught:
        code._run(command, str(tmp_path), (tmp_path / "ticked").touch)
    assert caught.value.stderr == b"full\n"
