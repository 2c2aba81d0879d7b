import os
from pathlib import Path

import pytest

import skerry
from skerry.clusters import resolve

PROJECT = '[tool.skerry]\ncluster = "three"\n\n[tool.skerry.clusters]\nthree = "local?hosts=3"\n'


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")


def test_each_source_wins_over_the_next(tmp_path, monkeypatch):
    assert str(resolve(None)) == "local"
    (own := Path(os.environ["XDG_CONFIG_HOME"], "skerry")).mkdir()
    (own / "config.toml").write_text('cluster = "Two"\nclusters.Two = "local?hosts=2"')
    assert str(resolve(None)) == "local?hosts=2"
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    assert str(resolve(None)) == "local?hosts=3"
    monkeypatch.setenv("SKERRY_CLUSTER", "Two?cpus=1")
    assert str(resolve(None)) == "local?hosts=2&cpus=1.0"
    assert str(resolve("three?hosts=4")) == "local?hosts=4"
    with pytest.raises(skerry.UsageError, match="did you mean 'three'"):
        resolve("tree")


def test_a_file_saved_on_windows_means_the_same(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT, "utf-8-sig", newline="\r\n")
    assert str(resolve(None)) == "local?hosts=3"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clusterr = 'a'", "did you mean 'cluster'"),
        ("cluster = local", "line 2"),
        ("cluster = 3", "Expected `str"),
        ("cluster = 'nope'", "no cluster named 'nope'"),
    ],
)
def test_a_bad_file_is_named_and_matters_only_when_it_is_needed(tmp_path, text, message):
    (tmp_path / "pyproject.toml").write_text(f"[tool.skerry]\n{text}")
    with pytest.raises(skerry.UsageError, match=f"(?s)pyproject.toml.*{message}"):
        resolve(None)
    assert str(resolve("local")) == "local"


def test_a_folder_of_settings_that_cannot_be_entered_holds_none(tmp_path, monkeypatch):
    (tmp_path / "loop").symlink_to("loop")  # unlike a mode, this stops root too
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "loop"))
    assert str(resolve(None)) == "local"
