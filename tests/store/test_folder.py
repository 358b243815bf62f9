import errno
import fcntl
import os
import random
import shutil
import warnings

import numpy as np
import pytest
import xarray as xr

import oneout
from oneout.store import RunFolder
from oneout.store.parts import Block, Part
from oneout.store.summary import read_summary
from sweep.harness import assert_same, draws, files, fits, parts, study, tally
from sweep.ordeal import DAMAGES, flip

STUDY = study(4)


@pytest.fixture(scope="module")
def sound(tmp_path_factory, client):
    oneout.run(STUDY, out := tmp_path_factory.mktemp("sound"), client=client)
    return out


@pytest.fixture
def out(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "out")


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["c.0.0.0", "zarr.json"])
def test_a_damaged_block_is_left_out_and_recomputed(damage, name, out, sound, client):
    lost = fits([part := max(parts(out))])
    damage(part / name, random.Random(0))
    assert tally(out) == (8 - len(lost), 0, len(lost))
    shutil.rmtree(out / "summary.zarr")
    with warnings.catch_warnings(action="ignore"):
        errors, summary = draws(out)["loo_error"], oneout.open_summary(out)
    assert errors.count() == summary["draws_done"].sum() == 8 - len(lost)
    np.testing.assert_allclose(summary["loo_error_mean"], errors.mean("draw"))
    before = parts(out)
    oneout.run(STUDY, out, client=client)
    assert fits(parts(out) - before) == lost
    assert_same(out, sound)


@pytest.mark.parametrize("damage", DAMAGES)
def test_all_other_files_are_made_again_with_no_draw_computed(damage, out, sound, client):
    patterns = ("draws.zarr/zarr.json", "draws.zarr/n*/zarr.json", "*.json", "*.toml", "files/*/*")
    for pattern in (*patterns, "summary.zarr/loo_error_mean/c.*"):
        damage(next(out.glob(pattern)), random.Random(0))
    assert_same(out, sound)
    before = parts(out)
    oneout.run(STUDY, out, client=client)
    assert parts(out) == before
    for pattern in (*patterns[:2], *patterns[3:]):
        for path in sound.glob(pattern):
            assert (out / path.relative_to(sound)).read_bytes() == path.read_bytes()
    xr.testing.assert_identical(read_summary(RunFolder(out)), oneout.open_summary(sound))


def test_damaged_metadata_never_gives_another_summary(out, sound):
    path, expected, rng = out / "summary.zarr" / "zarr.json", oneout.open_summary(sound), random.Random(0)
    content = path.read_bytes()
    for _ in range(8):
        path.write_bytes(content)
        flip(path, rng)
        with warnings.catch_warnings(action="ignore"):
            xr.testing.assert_identical(oneout.open_summary(out), expected)
    path.write_bytes(content.replace(b'"format_version": 1', b'"format_version": 3'))
    xr.testing.assert_identical(oneout.open_summary(out), expected)


def test_plain_xarray_opens_the_summary(sound):
    with warnings.catch_warnings(action="error"):
        xr.testing.assert_equal(xr.open_zarr(sound / "summary.zarr").load(), oneout.open_summary(sound))


def test_a_stored_draw_never_changes(out, sound):
    part, folder = Part.open(max(parts(out))), RunFolder(out)
    with folder.writing():
        folder.add(
            part.path.parent.name, Block(part.cells, part.columns, part.draws, part.read() + 1, {}), {}
        )
    assert_same(out, sound)


def test_a_quantity_that_an_older_release_lacked_is_missing_work(out, sound, client):
    part, folder = Part.open(max(parts(out))), RunFolder(out)
    with folder.writing():
        older = Block(part.cells, part.columns[:-1], part.draws, part.read()[:, :-1], {})
        folder.add(part.path.parent.name, older, {})
        folder.discard(part.path)
    assert tally(out) == (8 - len(part.draws), 0, len(part.draws))
    oneout.run(STUDY, out, client=client)
    assert_same(out, sound)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"format_version": 1', b'"format_version": 2', "Upgrade oneout"), (b"slots", b"slops", "damaged")],
)
def test_a_manifest_that_cannot_be_read_is_refused(old, new, message, out, client):
    for path in (out / "draws.zarr" / "zarr.json", out / "draws.zarr" / "manifest" / "zarr.json"):
        path.write_bytes(path.read_bytes().replace(old, new))
    before = files(out)
    for action in (oneout.open_summary, oneout.open_draws, lambda out: oneout.run(STUDY, out, client=client)):
        with pytest.raises(oneout.Refused, match=message):
            action(out)
    assert files(out) == before


def test_a_second_writer_is_refused(out, client):
    with RunFolder(out).writing():
        before = files(out)
        with pytest.raises(oneout.Refused, match="in use"):
            oneout.run(study(9), out, client=client)
        assert files(out) == before
        assert RunFolder(out).in_use()
    assert not RunFolder(out).in_use()


def test_a_lock_on_a_removed_file_does_not_count(tmp_path, monkeypatch):
    flock = fcntl.flock

    def removed_meanwhile(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        os.unlink(tmp_path / ".lock")
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", removed_meanwhile)
    with RunFolder(tmp_path).writing():
        assert RunFolder(tmp_path).in_use()


def test_a_file_system_without_locks_is_refused(tmp_path, client, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", fail)
    with pytest.raises(oneout.Refused, match="Lustre"):
        oneout.run(STUDY, tmp_path / "new" / "out", client=client)
    assert files(tmp_path) == {}


@pytest.mark.parametrize(("where", "message"), [(".", "would be replaced"), ("study.toml", "Cannot write")])
def test_a_users_files_are_not_replaced(where, message, tmp_path, client):
    (tmp_path / "study.toml").write_text("mine")
    before = files(tmp_path)
    with pytest.raises(oneout.Refused, match=message):
        oneout.run(STUDY, tmp_path / where, client=client)
    assert files(tmp_path) == before
