import errno
import os
import re
import stat
from pathlib import Path

import pytest

from fisherkit.errors import InputError
from fisherkit.storage.atomic import atomic_output, check_writable, remove_abandoned
from tests.systems import IS_WINDOWS, needs_posix


def test_output_appears_only_on_success_with_usual_permissions(tmp_path):
    usual = tmp_path / "usual"
    usual.touch()
    path = tmp_path / ("n" * 250 + ".npz")
    with atomic_output(path) as temporary:
        temporary.write_text("new")
        assert temporary.suffix == ".npz"
        assert not path.exists()
    assert path.read_text() == "new"
    assert stat.S_IMODE(path.stat().st_mode) == stat.S_IMODE(usual.stat().st_mode)
    assert set(tmp_path.iterdir()) == {usual, path}


@needs_posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
@pytest.mark.parametrize("name", ["file", "link"])
def test_replaced_file_keeps_its_mode_and_owner_and_is_never_more_open(tmp_path, mode, name):
    path = tmp_path / "file"
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    (tmp_path / "link").symlink_to(path)
    before = path.stat()
    with atomic_output(tmp_path / name) as temporary:
        assert not stat.S_IMODE(temporary.stat().st_mode) & ~mode
        temporary.write_text("new")
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )
    assert path.read_text() == "new" and after.st_mtime > 0


@pytest.mark.parametrize(
    ("failure", "raised", "message"),
    [
        (KeyboardInterrupt("stop"), KeyboardInterrupt, "stop"),
        (OSError(errno.ENOSPC, "No space left"), InputError, "model.*disk is full"),
        (PermissionError(errno.EACCES, "Denied", "input.png"), PermissionError, "input.png"),
    ],
)
def test_failure_leaves_the_old_output(tmp_path, failure, raised, message):
    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(raised, match=message), atomic_output(path) as temporary:
        temporary.write_text("half")
        raise failure
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@needs_posix
def test_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with atomic_output(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent/model", "does not exist"),
        ("folder", "is a folder"),
        ("file/model", "does not exist" if IS_WINDOWS else "not a directory"),
        (os.devnull, "not an ordinary file"),
        ("n" * 300, "too long"),
    ],
)
def test_impossible_places_are_refused(tmp_path, name, cause):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=f"{re.escape(str(Path(name)))}.*{cause}"):
        check_writable(tmp_path / name)


@needs_posix
@pytest.mark.skipif(not IS_WINDOWS and os.geteuid() == 0, reason="root may write anywhere")
def test_folder_without_permission_is_refused(tmp_path):
    (tmp_path / "locked").mkdir(mode=0o500)
    with pytest.raises(InputError, match="permission denied"):
        check_writable(tmp_path / "locked" / "model")


def test_checking_leaves_nothing(tmp_path):
    check_writable(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_only_old_partial_files_are_swept(tmp_path):
    for name in (".partial-old", ".partial-new", "kept"):
        (tmp_path / name).touch()
    for name in (".partial-old", "kept"):
        os.utime(tmp_path / name, (0, 0))
    remove_abandoned(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {".partial-new", "kept"}
