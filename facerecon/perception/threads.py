"""Sharing a batch among threads, for kernels that release the GIL."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def for_each(work: Callable[[int], object], count: int) -> None:
    """Call `work` with 0 to `count - 1`, on as many threads as torch uses.

    The threads end with the call, so none spins beside torch's or is lost in a fork.
    """
    indices = iter(range(count))

    def drain() -> None:
        for index in indices:
            work(index)

    helpers = min(count, torch.get_num_threads()) - 1
    if helpers < 1:
        return drain()
    with ThreadPoolExecutor(helpers) as pool:
        futures = [pool.submit(drain) for _ in range(helpers)]
        drain()
        for future in futures:
            future.result()


def ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """The same items, none of which may be None, made by another thread up to `depth` before their use."""
    with ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(next, items, None) for _ in range(depth))
        try:
            while (item := coming.popleft().result()) is not None:
                coming.append(pool.submit(next, items, None))
                yield item
        finally:
            for future in coming:
                future.cancel()
            if isinstance(items, Generator):
                with suppress(RuntimeError):  # The interpreter is shutting down.
                    pool.submit(items.close)


def in_order(work: Callable[[T], R], items: Iterator[T], threads: int) -> Generator[R, None, None]:
    """`map` on threads, with a few items at a time. The first is done alone, so that it can fill caches."""
    yield from map(work, itertools.islice(items, 1))
    with ThreadPoolExecutor(threads) as pool:
        coming = deque(pool.submit(work, item) for item in itertools.islice(items, threads))
        while coming:
            coming += (pool.submit(work, item) for item in itertools.islice(items, 1))
            yield coming.popleft().result()
