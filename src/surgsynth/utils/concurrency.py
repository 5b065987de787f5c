"""Thread-pool mapping, for work that releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

WORKER_COUNT = min(os.cpu_count() or 1, 8)


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield results in order, computing only a few ahead so that memory use is bounded."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * WORKER_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
