"""Whether the indices of a sample table answer as a plain scan of its rows does."""

import numpy as np

FILTERS = {
    "id": ["id >= 90 AND id < 777", "id IN (3, 44, 167, 290, 1001)"],
    "day": ["day = 3", "day = 77"],
    "tags": ["array_has_any(tags, ['u2', 'new'])"],
    "text": ["contains(text, 'vo del')", "contains(text, 'zulu')"],
}


def wrong_answers(ds):
    """A line for each query that an index gets wrong. Queries fetch a payload, so that a wrong row address shows."""
    ds.validate()
    wrong = []

    def compare(query, found, expected):
        found, expected = sorted(found), sorted(expected)
        if found != expected:
            extra, missing = sorted(set(found) - set(expected)), sorted(set(expected) - set(found))
            wrong.append(f"{query}: {len(found)} rows for {len(expected)}, extra {extra[:5]}, missing {missing[:5]}")

    def ids(**scan):
        return ds.to_table(columns=["id"], **scan)["id"].to_pylist()

    for column, kind in {(each["fields"][0], each["type"].lower()) for each in user_indices(ds)}:
        if kind == "inverted":
            rows = ds.to_table(columns=["id", "text"]).to_pylist()
            for word in ["delta", "zulu"]:
                compare(word, ids(full_text_query=word), [row["id"] for row in rows if word in row["text"]])
        elif column == "vector":
            rows = ds.to_table(columns=["id", "vector"])
            vectors, hits = np.stack(rows["vector"].to_numpy(zero_copy_only=False)), 0
            for query in np.random.default_rng(0).random((10, vectors.shape[1]), dtype=np.float32):
                nearest = rows["id"].to_numpy()[np.argsort(((vectors - query) ** 2).sum(1))[:10]]
                found = ids(nearest=dict(column="vector", q=query, k=10, nprobes=100, refine_factor=20, ef=400))
                compare("nearest", found, set(found))
                hits += len(set(found) & set(nearest))
            if hits < 90:
                wrong.append(f"nearest: {hits} of 100")
        else:
            for sql in FILTERS[column]:
                compare(sql, ids(filter=sql), ids(filter=sql, use_scalar_index=False))
    return wrong


def user_indices(ds):
    return [each for each in ds.list_indices() if not each["name"].startswith("__lance")]


def has_reuse_index(ds):
    """With one, Lance's compaction has to defer its remap: 13 would empty indices, and 15 refuses."""
    return any(each["name"] == "__lance_frag_reuse" for each in ds.list_indices())


def unindexed(ds):
    """The names of the indices that leave out a fragment."""
    names = {each["name"] for each in user_indices(ds)}
    return sorted(name for name in names if ds.stats.index_stats(name)["num_unindexed_fragments"])
