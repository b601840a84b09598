"""Columns of many types. `shaped(name, first, count)` gives rows of one shape, always the same for an id."""

import datetime
import decimal

import lance
import numpy as np
import pyarrow as pa

# Inline, packed and dedicated blobs, by id.
BLOB_SIZES = {3: 100_000, 47: 200_000, 61: 4_300_000, 1002: 100_000}


def blob(id):
    return bytes([id % 251]) * BLOB_SIZES.get(id, 1 + id % 40)


def vector(id, width=16):
    return np.random.default_rng(id).random(width)


def vectors(ids, dtype, scale=1):
    return pa.FixedSizeListArray.from_arrays(np.concatenate([vector(id) * scale for id in ids]).astype(dtype), 16)


def columns(shape, ids):
    def column(value, type):
        return pa.array([None if id % 9 == 4 else value(id) for id in ids], type)

    if shape == "plain":
        return {"text": pa.array([f"row {id}" for id in ids])}
    if shape == "scalars":
        return {
            "big": column(lambda id: 2**52 + id, pa.uint64()),
            "flag": column(lambda id: id % 2 == 0, pa.bool_()),
            "price": column(lambda id: decimal.Decimal(id) / 100, pa.decimal128(12, 2)),
            "at": column(lambda id: id * 10**9 + 1, pa.timestamp("us", "UTC")),
            "date": column(lambda id: datetime.date(2020, 1, 1 + id % 28), pa.date32()),
            "long": column(lambda id: "é" * (id % 5), pa.large_string()),
            "hash": column(lambda id: id.to_bytes(4, "big"), pa.binary(4)),
        }
    if shape == "dictionary":
        return {"kind": column(lambda id: f"kind {id % 3 + id // 40}", pa.string()).dictionary_encode()}
    if shape == "nested":
        point = pa.struct([("x", pa.int32()), ("names", pa.list_(pa.string()))])
        return {
            "point": pa.array([{"x": id, "names": ["a"] * (id % 3)} for id in ids], point),
            "path": column(lambda id: [{"x": id, "names": [str(id)]}] * (id % 3), pa.list_(point)),
        }
    if shape == "map":
        return {"counts": column(lambda id: [("a", id), ("b", None)], pa.map_(pa.string(), pa.int32()))}
    if shape == "json":
        return {"doc": pa.array([f'{{"x":{id % 5}}}' for id in ids], pa.json_())}
    if shape == "float16":
        return {"vector": vectors(ids, np.float16)}
    if shape == "uint8":
        return {"vector": vectors(ids, np.uint8, 255)}
    if shape == "multi-vector":
        type = pa.list_(pa.list_(pa.float32(), 16))
        return {"vector": pa.array([[vector(id), vector(id + 10**6)] for id in ids], type)}
    if shape == "blob":
        return {"blob": lance.blob_array([blob(id) for id in ids])}
    if shape == "legacy blob":
        return {"blob": pa.array([blob(id) for id in ids], pa.large_binary())}
    raise ValueError(shape)


def shaped(shape, first, count):
    ids = range(first, first + count)
    table = pa.table({"id": pa.array(ids, pa.int32()), **columns(shape, ids)})
    if shape == "legacy blob":
        return table.cast(table.schema.set(1, table.field(1).with_metadata({"lance-encoding:blob": "true"})))
    return table


def contents(ds, lineage=False):
    """The rows by id, with the bytes of blobs, and on request their row ids and versions."""
    ds.validate()
    extra = ["_rowid", "_row_created_at_version", "_row_last_updated_at_version"] if lineage else []
    rows = ds.to_table(columns=ds.schema.names + extra).to_pylist()
    if "blob" in ds.schema.names:
        for row, file in zip(rows, ds.take_blobs("blob", indices=list(range(len(rows)))), strict=True):
            row["blob"] = file.read()
    return sorted(rows, key=lambda row: row["id"])
