"""Tables of random nested types, the same for the same seed."""

import datetime
import decimal
import random

import pyarrow as pa

EPOCH = datetime.datetime(2020, 1, 1)

# Each type, and its value for a small number.
LEAVES = [
    (pa.null(), lambda n: None),
    (pa.bool_(), lambda n: n % 2 == 0),
    (pa.int8(), lambda n: n % 100 - 50),
    (pa.uint64(), lambda n: n * 2**40),
    (pa.float32(), lambda n: n / 4),
    (pa.float64(), lambda n: n / 7),
    (pa.decimal128(20, 3), lambda n: decimal.Decimal(n) / 8),
    (pa.string(), lambda n: "é" * (n % 5) + str(n) if n else ""),
    (pa.large_string(), lambda n: "long text " * (n % 60)),
    (pa.binary(), lambda n: bytes(n % 300)),
    (pa.binary(3), lambda n: n.to_bytes(3, "big")),
    (pa.date32(), lambda n: EPOCH.date() + datetime.timedelta(days=n)),
    (pa.timestamp("us"), lambda n: EPOCH + datetime.timedelta(microseconds=n)),
    (pa.duration("ms"), lambda n: datetime.timedelta(milliseconds=n)),
]


def random_kind(rng, depth):
    """A type, and a function that draws one of its values."""
    shape = rng.choice(["leaf", "leaf", "struct", "list", "large", "fixed", "map"] if depth else ["leaf"])
    if shape == "leaf":
        type, of = rng.choice(LEAVES)
        most = rng.choice([1, 3, 10_000])
        value = lambda: of(rng.randrange(most))
    elif shape == "struct":
        parts = {name: random_kind(rng, depth - 1) for name in "abc"[: rng.choice([0, 1, 2, 2, 3])]}
        type = pa.struct({name: part[0] for name, part in parts.items()})
        value = lambda: {name: part[1]() for name, part in parts.items()}
    else:
        item, draw = random_kind(rng, depth - 1)
        lengths = [rng.choice([1, 2, 70] if depth == 1 else [1, 2])] if shape == "fixed" else rng.choice([[0], [0, 1, 4], [2]])
        types = {"list": pa.list_(item), "large": pa.large_list(item), "fixed": pa.list_(item, lengths[0] or 1)}
        type = pa.map_(pa.string(), item) if shape == "map" else types[shape]
        value = lambda: [(f"k{at}", draw()) if shape == "map" else draw() for at in range(rng.choice(lengths))]
    nulls = rng.choice([0, 0, 0, 0.3, 0.3, 0.95, 1])
    return type, lambda: None if rng.random() < nulls else value()


def random_table(seed):
    rng = random.Random(seed)
    rows = rng.choice([4, 40, 1200])
    columns = {"id": range(rows)}
    for name in "xyz":
        type, draw = random_kind(rng, rng.choice([0, 1, 2, 3]))
        columns[name] = pa.array([draw() for _ in range(rows)], type)
    return pa.table(columns)


def wrong_columns(dataset, expected):
    """Those that a full scan reads differently, with their types."""
    found = dataset.to_table()
    order = sorted(range(found.num_rows), key=found["id"].to_pylist().__getitem__)

    def differs(name):
        values = found[name].to_pylist()
        return [values[at] for at in order] != expected[name].to_pylist()

    return [f"{field.name}: {field.type}" for field in expected.schema if differs(field.name)]
