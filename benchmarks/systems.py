"""Skerry and its peers, each started with its default settings behind the same calls."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

WORKERS = 2


class System:
    """A started system behind the calls that the measures use."""

    def __init__(
        self, submit: Any, gather: Any = None, map: Any = None, awaitable: Any = None
    ) -> None:
        self.submit, self.awaitable = submit, awaitable
        self.gather = gather or (lambda futures: [f.result() for f in futures])
        self.map = map or (lambda f, items: self.gather([submit(f, x) for x in items]))

    def call(self, f: Any, *args: Any) -> Any:
        return self.gather([self.submit(f, *args)])[0]


def executor(pool: Any) -> System:
    def awaitable(f: Any, *args: Any) -> Any:
        return sys.modules["asyncio"].get_running_loop().run_in_executor(pool, f, *args)

    return System(pool.submit, None, lambda f, items: list(pool.map(f, items)), awaitable)


@contextlib.contextmanager
def start_skerry(workers: int = WORKERS, **options: Any) -> Iterator[System]:
    import skerry

    with skerry.Pool(workers, **options) as pool:
        yield executor(pool)


@contextlib.contextmanager
def start_concurrent(workers: int = WORKERS) -> Iterator[System]:
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(workers) as pool:
        yield executor(pool)


@contextlib.contextmanager
def start_multiprocessing(workers: int = WORKERS) -> Iterator[System]:
    from multiprocessing import Pool

    with Pool(workers) as pool:
        yield System(
            lambda f, *args, **kw: pool.apply_async(f, args, kw),
            lambda rs: [r.get() for r in rs],
            pool.map,
        )


@contextlib.contextmanager
def start_loky(workers: int = WORKERS) -> Iterator[System]:
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(workers) as pool:
        yield executor(pool)


@contextlib.contextmanager
def start_ray(workers: int = WORKERS, address: str = "127.0.0.1") -> Iterator[System]:
    import ray

    def submit(f: Any, *args: Any, **kw: Any) -> Any:
        return remote(f).remote(*args, **kw)

    ray.init("local", num_cpus=workers, include_dashboard=False, _node_ip_address=address)
    remote = functools.cache(ray.remote)
    yield System(submit, ray.get, awaitable=submit)
    ray.shutdown()


@contextlib.contextmanager
def start_distributed(workers: int = WORKERS, **options: Any) -> Iterator[System]:
    from distributed import Client

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None} | options
    with Client(n_workers=workers, **options) as client:
        yield System(
            lambda f, *args, **kw: client.submit(f, *args, pure=False, **kw),
            client.gather,
            lambda f, items: client.gather(client.map(f, list(items), pure=False)),
        )


@contextlib.contextmanager
def start_parsl(workers: int = WORKERS) -> Iterator[System]:
    import parsl

    htex = parsl.HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=workers, cores_per_worker=0.1
    )
    with parsl.load(parsl.Config(executors=[htex], retries=1, initialize_logging=False)):
        app = functools.cache(parsl.python_app)
        yield System(lambda f, *args: app(f)(*args))


@contextlib.contextmanager
def start_hyperqueue() -> Iterator[Any]:
    from hyperqueue import LocalCluster

    with LocalCluster() as cluster:
        cluster.start_worker()
        yield cluster.client()


def start(name: str, *args: Any) -> Any:
    return globals()[f"start_{name}"](*args)
