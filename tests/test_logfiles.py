import contextlib
import os

import pytest

from skerry.client.logs import MAX_LINE_CHARACTERS, as_lines
from skerry.files import logs


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 100)
    monkeypatch.setattr(logs, "_BLOCK_BYTES", 16)
    with contextlib.closing(logs.LogWriter(str(tmp_path / "a.log"))) as writer:
        yield writer, str(tmp_path / "a.log")


def lines(first, last):
    return [b"line %04d\n" % n for n in range(first, last)]


def read(path, tail=None):
    with contextlib.closing(logs.LogReader(path, tail)) as reader:
        return b"".join(reader.read())


def test_only_the_latest_files_are_kept(log, tmp_path):
    writer, path = log
    for line in lines(0, 95):
        writer.write(line)
    assert len(os.listdir(tmp_path)) == 4
    assert read(path) == b"".join(lines(60, 95))
    for tail in 0, 1, 5, 6, 23, 35:
        assert read(path, tail) == b"".join(lines(95 - tail, 95))
    assert read(path, 1000) == read(path)


def test_a_follower_misses_nothing_through_rotations_by_two_writers(log):
    writer, path = log
    with (
        contextlib.closing(logs.LogWriter(path)) as other,
        contextlib.closing(logs.LogReader(path)) as reader,
    ):
        seen = b""
        for n, line in enumerate(lines(0, 200), 1):
            (writer, other)[n % 2].write(line)
            seen += b"".join(reader.read()) if n % 25 == 0 else b""
    assert seen == b"".join(lines(0, 200))


@pytest.mark.parametrize("cut", range(1, 24))
def test_a_secret_is_hidden_wherever_the_output_is_cut(cut):
    redactor, text = logs.Redactor([b"hunter22"]), b"a hunter22 b hunter hunt"
    pieces = [redactor.feed(piece) for piece in (text[:cut], text[cut:], b"")]
    assert b"".join(pieces) == b"a [secret] b hunter hunt"


@pytest.mark.parametrize("cut", range(1, 22))
def test_a_secret_that_begins_with_another_is_hidden_whole(cut):
    redactor, text = (
        logs.Redactor([b"pass", b"password1", b"first\nab"]),
        b"password1 first\nab pass",
    )
    pieces = [redactor.feed(piece) for piece in (text[:cut], text[cut:], b"")]
    assert b"".join(pieces) == b"[secret] [secret] [secret]"


def test_a_long_line_is_cut_between_characters():
    data = ("é" * (2 * MAX_LINE_CHARACTERS) + "\nend").encode()
    pieces = (("a", data[at : at + 99_999]) for at in range(0, len(data), 99_999))
    assert [line.text for line in as_lines(pieces)] == [*["é" * MAX_LINE_CHARACTERS] * 2, "end"]


def test_lines_are_whole_however_the_pieces_are_cut():
    data = "a€\n\nb".encode() + b"\xff\nlast\xe2"
    for size in range(1, len(data) + 1):
        pieces = [("a.0", data[at : at + size]) for at in range(0, len(data), size)]
        assert [line.text for line in as_lines(pieces)] == ["a€", "", "b\ufffd", "last\ufffd"]
