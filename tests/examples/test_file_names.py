"""The names under which the file transfer example saves files."""

import errno
import os
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.file_names import give_name, safe_name

PIECES = [*"./\\: ह\0", "..", "nul", "x" * 250, " " * 250]


@pytest.mark.parametrize(
    "name",
    [
        "हिन्दी.txt",
        "👩🏽‍🚀.png",
        "e\u0301.pdf",
        "क्\u200cष",
        "it's (1)",
        "x" * 255,
        "console",
    ],
)
def test_a_harmless_name_is_kept(name):
    assert safe_name(name) == name


@pytest.mark.parametrize(
    ("wanted", "number", "name"),
    [
        ("../../up", 1, "_.._up"),
        ("C:\\Users\\x", 1, "C__Users_x"),
        (". .profile", 1, "profile"),
        ("..", 1, "file"),
        ("", 2, "file (2)"),
        ("a\0b\x1b[2J\n", 1, "a_b_[2J_"),
        ("photo\u202egpj.exe", 1, "photo_gpj.exe"),
        ("nul.txt", 1, "_nul.txt"),
        ("COM1 ", 1, "_COM1"),
        ("all.tar.gz", 3, "all (3).tar.gz"),
        ("ह" * 200 + ".txt", 10, "ह" * 82 + " (10).txt"),
    ],
)
def test_other_names_change_as_little_as_they_must(wanted, number, name):
    assert safe_name(wanted, number) == name


@given(
    st.lists(st.sampled_from([*"./\\: ह\0", "..", "nul", "x" * 250, " " * 250])), st.integers(1, 99)
)
def test_any_name_is_one_visible_file_in_the_folder(pieces, number):
    name = safe_name("".join(pieces), number)
    assert PurePosixPath(name).name == PureWindowsPath(name).name == name
    assert 0 < len(name.encode()) <= 255
    assert name == name.strip(". ")


@pytest.mark.parametrize("has_links", [True, False])
def test_nothing_is_replaced_or_followed(tmp_path, monkeypatch, has_links):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "a.txt").write_text("old")
    (tmp_path / "a (2).txt").mkdir()
    (tmp_path / "a (3).txt").symlink_to(tmp_path / "elsewhere")
    (tmp_path / ".part").write_text("new")
    assert give_name(tmp_path / ".part", "a.txt") == tmp_path / "a (4).txt"
    files = {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}
    assert files == {"a.txt": "old", "a (4).txt": "new"}


def test_a_file_that_can_not_be_moved_leaves_nothing_under_its_name(tmp_path):
    with pytest.raises(FileNotFoundError):
        give_name(tmp_path / ".gone", "a.txt")
    assert list(tmp_path.iterdir()) == []
