"""pylance, daft-lance and lance-ray. Arguments: the peer, and "best" for its fastest settings. See protocol.js."""

import json
import os
import sys
import time
import traceback

import lance
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

PEER, BEST = sys.argv[1], "best" in sys.argv
CORES = len(os.sched_getaffinity(0))
STORE = {"storage_options": json.loads(os.environ["BENCH_STORAGE"]) or None}
COMPACTION = {"defer_index_remap": True, "compaction_mode": "try_binary_copy"} if BEST else {}
SCALAR = {"btree": "BTREE", "fts": "INVERTED"}


def vector_shape(uri):
    """What LanceDB chooses by default, so that every side builds the same index."""
    return {"num_partitions": max(lance.dataset(uri, **STORE).count_rows() // 8192, 1), "num_sub_vectors": 8}


def read_arrow(path):
    return pa.ipc.open_file(path).read_all()


def doubled(name):
    return lambda batch: pa.record_batch({name: pc.multiply(batch["id"].cast(pa.int64()), 2)})


def pylance():
    def table(uri):
        return lance.dataset(uri, **STORE)

    def compact(uri, **_):
        table(uri).optimize.compact_files(**COMPACTION)

    def upkeep(uri, **_):
        compact(uri)
        table(uri).optimize.optimize_indices(**({"num_indices_to_merge": 0} if BEST else {}))

    def index(uri, type, column, **_):
        if type in SCALAR:
            table(uri).create_scalar_index(column, SCALAR[type])
        else:
            table(uri).create_index(column, "IVF_PQ", **vector_shape(uri))

    def load(uri, source, **_):
        lance.write_dataset(pyarrow.dataset.dataset(source), uri, **STORE)

    def column(uri, name, sql, **_):
        table(uri).add_columns({name: sql})

    return [compact, upkeep, index, load, column]


def daft_side():
    import daft
    import daft_lance

    def compact(uri, **_):
        parallel = {"partition_num": CORES, "concurrency": CORES} if BEST else {}
        daft_lance.compact_files(uri, compaction_options=COMPACTION, **parallel, **STORE)

    def upkeep(uri, **_):
        compact(uri)
        daft_lance.optimize_indices(uri, **STORE)

    def replace(uri, predicate, source, **_):
        rows = daft.from_arrow(read_arrow(source))
        daft_lance.write_lance(rows, uri, mode="insert_overwrite", overwrite_where=predicate, **STORE).collect()

    def index(uri, type, column, **_):
        fragments = len(lance.dataset(uri, **STORE).get_fragments())
        parallel = {"fragment_group_size": -(-fragments // CORES), "max_concurrency": CORES} if BEST else {}
        daft_lance.create_scalar_index(uri, column=column, index_type=SCALAR[type], **parallel, **STORE)

    def load(uri, source, **_):
        daft_lance.write_lance(daft.read_parquet(source), uri, **STORE).collect()

    def column(uri, name, **_):
        daft_lance.merge_columns(uri, transform=doubled(name), read_columns=["id"], **STORE)

    return [compact, upkeep, replace, index, load, column]


def ray_side():
    import lance_ray
    import ray

    ray.init(num_cpus=CORES, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    # Its default of four workers would wait for ever for cores that a smaller machine lacks.
    workers = {"num_workers": min(4, CORES)}

    def compact(uri, **_):
        lance_ray.compact_files(uri, compaction_options=COMPACTION, **workers, **STORE)

    def upkeep(uri, **_):
        compact(uri)
        lance_ray.optimize_indices(uri, **STORE)

    def index(uri, type, column, **_):
        if type in SCALAR:
            lance_ray.create_scalar_index(uri, column=column, index_type=SCALAR[type], **workers, **STORE)
        else:
            lance_ray.create_index(uri, column, "IVF_PQ", **vector_shape(uri), **workers, **STORE)

    def load(uri, source, **_):
        lance_ray.write_lance(ray.data.read_parquet(source), uri, **STORE)

    def column(uri, name, **_):
        lance_ray.add_columns(uri, transform=doubled(name), read_columns=["id"], concurrency=CORES, **STORE)

    return [compact, upkeep, index, load, column]


def main():
    works = {work.__name__: work for work in {"pylance": pylance, "daft-lance": daft_side, "lance-ray": ray_side}[PEER]()}
    replies = os.fdopen(3, "w", buffering=1)
    print("{}", file=replies)
    for line in sys.stdin:
        request = json.loads(line)
        started = time.perf_counter()
        try:
            works[request["work"]](**request)
            reply = {"wallMs": (time.perf_counter() - started) * 1000}
        except BaseException:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
