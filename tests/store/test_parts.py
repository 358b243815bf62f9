import numpy as np
import pytest
import zarr

from oneout.store import parts
from oneout.store.parts import Block, Damaged, Part, stage


@pytest.fixture
def block():
    values = np.random.default_rng(0).normal(size=(2, 2, 3))
    values[1], values[0, 0, 0] = np.nan, np.inf
    return Block(("a", "b"), ("x", "y"), np.array([0, 2, 5]), values, {("b", 2): "a reason"})


@pytest.fixture
def path(block, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_CHUNK_VALUES", 1)  # a chunk for each cell
    return stage(tmp_path, block, {"host": "here"})


def test_a_block_comes_back_and_is_plain_zarr(block, path):
    part = Part.open(path)
    assert (part.cells, part.columns, part.failures) == (block.cells, block.columns, block.failures)
    assert part.draws[part.succeeded("b")].tolist() == [0, 5]
    np.testing.assert_array_equal(part.read(), block.values)
    np.testing.assert_array_equal(zarr.open_array(path)[:, 1:], block.values)


def test_facts_keep_nan_and_infinity(tmp_path):
    facts = Part.open(stage(tmp_path, {"a": {"key": {"x": np.nan, "y": np.inf}}}, {})).facts["a"]["key"]
    assert np.isnan(facts["x"]) and facts["y"] == np.inf


@pytest.mark.parametrize("name", ["zarr.json", "c.0.0.0", "c.1.0.0"])
def test_damage_to_any_byte_shows(name, path):
    sound = (path / name).read_bytes()
    flipped = [sound[:i] + bytes([byte ^ 1 << i % 8]) + sound[i + 1 :] for i, byte in enumerate(sound)]
    truncated = [sound[:i] for i in range(len(sound))]
    for content in [*flipped, *truncated, bytes(4), bytes(len(sound)), sound + b"\0", None]:
        (path / name).unlink()
        if content is not None:
            (path / name).write_bytes(content)
        with pytest.raises(Damaged):
            Part.open(path).read()


def test_an_error_of_the_file_system_is_not_damage(path, monkeypatch):
    def fail(*arguments, **options):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(zarr, "open_array", fail)
    with pytest.raises(OSError, match="Input/output"):  # or a hiccup would discard sound work
        Part.open(path).read()
