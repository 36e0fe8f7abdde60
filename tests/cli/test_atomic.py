import errno

import pytest

from dpsynth_jax.atomic import atomic_write


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")

    def write_half():
        with atomic_write(path) as draft:
            assert draft.suffix == ".partial"
            draft.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_links_and_permissions_survive(tmp_path):
    (target := tmp_path / "target.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(target)
    with atomic_write(link) as draft:
        draft.write_text("new")
        assert target.read_text() == ""
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("name", [".", "absent/out.csv"])
def test_errors_name_the_path_that_was_asked_for(tmp_path, name):
    with pytest.raises(OSError, match=tmp_path.name) as failure, atomic_write(tmp_path / name):
        pytest.fail("The block ran.")
    assert failure.value.filename == str(tmp_path / name)


def test_a_full_disk_names_the_file_that_met_it(tmp_path):
    with (
        pytest.raises(OSError, match="No space left") as failure,
        atomic_write(tmp_path / "outer"),
        atomic_write(tmp_path / "inner"),
    ):
        raise OSError(errno.ENOSPC, "")
    assert failure.value.filename == str(tmp_path / "inner")
    assert not any(tmp_path.iterdir())
