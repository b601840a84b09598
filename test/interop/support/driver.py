"""Runs the snippets that pylance.ts sends, a JSON line each, and answers on descriptor 3. They see this file's names."""

import hashlib
import json
import os
import sys
import textwrap
import traceback

import lance
import numpy as np
import pyarrow as pa
from answers import has_reuse_index, unindexed, user_indices, wrong_answers
from random_tables import random_table, wrong_columns
from shapes import blob, contents, shaped

# What snippets keep for later ones, such as a handle on an older version.
held = {}

SCHEMA = pa.schema(
    [
        pa.field("id", pa.int32(), nullable=False),
        ("day", pa.int32()),
        ("text", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("vector", pa.list_(pa.float32(), 16)),
    ]
)


def sample(rows):
    """Rows of the sample table of test/support/tables.ts, or some of their columns."""
    return pa.Table.from_pylist(rows, pa.schema([field for field in SCHEMA if field.name in rows[0]]))


def plain(value):
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest() if len(value) > 32 else value.hex()
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def answer(code, variables):
    scope = {}
    exec(f"def snippet({', '.join(variables)}):\n{textwrap.indent(textwrap.dedent(code), '  ')}", globals(), scope)
    return scope["snippet"](**variables)


with os.fdopen(3, "w") as replies:
    for line in sys.stdin:
        try:
            reply = json.dumps({"value": answer(**json.loads(line))}, default=plain, allow_nan=False)
        except BaseException:  # A panic in Lance is no Exception.
            reply = json.dumps({"error": traceback.format_exc(-3)})
        print(reply, file=replies, flush=True)
