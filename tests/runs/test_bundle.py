"""The stored form of objects, and the lossless packing of their arrays."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paraph.shared.errors import InputError, MissingError
from paraph.shared.store import bundle, open_store
from paraph.shared.store.packing import pack_triangles, unpack_triangles
from paraph.shared.store.results import SystemIndex

HEADER = SystemIndex(systems=("a",))
ARRAYS = {
    "é/scalar": np.array(2.5),
    "transposed": np.arange(6).reshape(2, 3).T,
    "empty": np.empty((0, 4), np.float32),
}


def test_bundle_is_an_ordinary_npz_file():
    data = bundle.encode("key", HEADER, ARRAYS)
    decoded = bundle.decode("key", data, SystemIndex)
    loaded_by_numpy = np.load(io.BytesIO(data), allow_pickle=False)
    assert decoded.header == HEADER
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(decoded.arrays[name], array, strict=True)
        np.testing.assert_array_equal(loaded_by_numpy[name], array, strict=True)
        assert not decoded.arrays[name].flags.writeable


def test_any_changed_byte_truncation_or_other_key_is_detected():
    data = bundle.encode("key", HEADER, ARRAYS)
    cases = [("other", data)]
    for offset in range(len(data)):
        cases.append(("key", data[:offset]))
        cases.append(("key", data[:offset] + bytes([data[offset] ^ 4]) + data[offset + 1 :]))
    for key, damaged_data in cases:
        with pytest.raises(MissingError):
            bundle.decode(key, damaged_data, SystemIndex)


def test_newer_format_is_refused_and_not_treated_as_damage(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(bundle, "FORMAT", b"paraph 3 ")
        data = bundle.encode("key", HEADER, {})
    with pytest.raises(InputError, match="Upgrade"):
        bundle.decode("key", data, SystemIndex)


@pytest.mark.parametrize("seed", range(20))
def test_features_round_trip_and_integers_are_compressed(seed, tmp_path):
    generator, store = np.random.default_rng(seed), open_store(str(tmp_path))
    shape = [(3000,), (40, 64), (9, 20, 31)][seed % 3]
    values = generator.integers(-300, 300, shape).astype(np.float32)
    non_int16_value = generator.choice([0.5, 40_000, -40_000, np.inf, np.nan, 1e-30])
    values[(0,) * (len(shape) - 1)][generator.integers(shape[-1] // 10)] = non_int16_value
    arrays = {"values": values, "fractions": values + 0.25, "bits": np.ones(5000, np.uint8)}
    bundle.save_arrays(store, "features/a", arrays)
    for name, array in bundle.load_arrays(store, "features/a").items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
    assert len(store.get("features/a")) < values.nbytes * 1.5 + 2500


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(2, 9), st.integers(2, 12), st.sampled_from(["any", "mirrored", "zero"]))
def test_array_round_trips_and_only_a_redundant_triangle_is_dropped(row_count, column_count, lower):
    array = np.random.default_rng(0).random((row_count, column_count, 256), np.float32)
    for row, column in zip(*np.tril_indices(min(row_count, column_count), -1), strict=True):
        array[row, column] = {"any": array[row, column], "mirrored": array[column, row], "zero": 0}[lower]
    packed = pack_triangles({"values": array})
    assert np.array_equal(unpack_triangles(packed)["values"], array)
    dropped_count = row_count * (row_count - 1) // 2 if lower != "any" and row_count <= column_count else 0
    assert max(values.size for values in packed.values()) == 256 * (row_count * column_count - dropped_count)
