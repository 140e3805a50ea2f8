"""Making the inputs of each update, such as features of audio, while the one before it trains."""

import os
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa
import torch

from s2s.training.batches import Update
from s2s.training.config import TrainConfig
from s2s.training.ranks.group import Group
from s2s.training.task import INPUTS, Loading

MOST_THREADS = 8


def loaded(
    plan: Iterator[Update], task: Loading, config: TrainConfig, step: int, group: Group
) -> Generator[Update, None, None]:
    """Each update with the column INPUTS, which is empty in the rows of other processes.

    A row's random draws follow from the seed, the step and its place in the update. `step` is
    that of the first update.
    """
    threads, on_cpu = torch.get_num_threads(), next(task.network.parameters()).is_cpu
    workers = 1 if on_cpu else min(max((os.cpu_count() or 1) // group.size, 1), MOST_THREADS)

    def load(update: Update, step: int, rows: np.ndarray) -> list[np.ndarray]:
        draws = [np.random.default_rng([config.seed, step, row, 5]) for row in rows]
        return task.inputs(update.rows.take(rows), config, draws)

    def start(step: int) -> tuple[Update, np.ndarray, list[Future[list[np.ndarray]]]]:
        update = next(plan)
        own = update.passes(update.tokens, group.rank, group.size)
        rows = np.unique(np.concatenate([*own, [update.sizes.cost.argmin()]]))
        parts = np.array_split(rows, min(workers, len(rows)))
        return update, rows, [pool.submit(load, update, step, part) for part in parts]

    with ThreadPoolExecutor(workers, initializer=partial(_use_one_core, threads)) as pool:
        coming = start(step)
        for number in count(step + 1):
            update, rows, futures = coming
            column = _column([each for part in futures for each in part.result()], rows, update)
            coming = start(number)
            yield replace(update, rows=update.rows.append_column(INPUTS, column))


def _use_one_core(threads: int) -> None:
    torch.get_num_threads()  # torch sets up a new thread at first use, over any setting.
    torch.set_num_threads(1)
    # That number would be every new thread's too, until another thread sets its own.
    with ThreadPoolExecutor(1) as other:
        other.submit(torch.set_num_threads, threads)


def _column(inputs: list[np.ndarray], rows: np.ndarray, update: Update) -> pa.Array:
    sizes = np.zeros(len(update.rows) + 1, np.int64)
    sizes[rows + 1] = [each.size for each in inputs]
    values = np.concatenate([each.ravel() for each in inputs])
    return pa.LargeListArray.from_arrays(sizes.cumsum(), values)
