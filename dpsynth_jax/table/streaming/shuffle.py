"""Bring equal keys together, across batches and hosts, in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from dpsynth_jax.hosts import Hosts
from dpsynth_jax.table.streaming.spill import Store

BUCKET_BITS = 8
HELD_ROWS = 2**20


def hashes(keys: pa.Array) -> np.ndarray:
    """A number for each key that follows from that key alone. None may be missing."""
    if pa.types.is_integer(keys.type):
        return pd.util.hash_array(keys.to_numpy())
    return pd.util.hash_array(keys.to_numpy(zero_copy_only=False), categorize=False)


def buckets_of(hashed: np.ndarray) -> np.ndarray:
    return (hashed >> (64 - BUCKET_BITS)).astype(np.uint16)


def _gathered(table: pa.Table, hosts: Hosts) -> pa.Table:
    if hosts.count == 1:
        return table
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    parts = hosts.gather(sink.getvalue().to_pybytes())
    return pa.concat_tables(pa.ipc.open_stream(part).read_all() for part in parts)


def _merged(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = 0
    for part in parts:
        held.append(part)
        if (rows := rows + len(part)) >= HELD_ROWS:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)


def shuffled(
    parts: Iterable[pa.Table], schema: pa.Schema, store: Store, hosts: Hosts
) -> Iterator[pa.Table]:
    """All hosts' rows, regrouped so that each table holds whole buckets of the column "hash".

    Buckets come in order, and the rows of one bucket in the order of the hosts and of `parts`.
    """
    n_buckets, runs = 2**BUCKET_BITS, []
    sizes = np.zeros(n_buckets, np.int64)
    for table in _merged(parts):
        buckets = buckets_of(table["hash"].to_numpy())
        counts = np.bincount(buckets, minlength=n_buckets)
        table = table.take(np.argsort(buckets, kind="stable")).combine_chunks()
        slices = map(table.slice, np.cumsum(counts) - counts, counts)
        runs.append([[store.put(b.serialize()) for b in each.to_batches()] for each in slices])
        sizes += counts
    sizes = hosts.total(sizes)
    groups = (np.cumsum(sizes) - sizes) // HELD_ROWS
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        receipts = (receipt for bucket in members for run in runs for receipt in run[bucket])
        batches = [pa.ipc.read_record_batch(store.get(each), schema) for each in receipts]
        yield _gathered(pa.Table.from_batches(batches, schema), hosts).combine_chunks()
