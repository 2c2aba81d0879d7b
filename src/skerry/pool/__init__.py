"""A `concurrent.futures.Executor` on evaluators."""

from skerry.pool.executor import Pool

__all__ = ["Pool"]
