"""Apart from the rest, because importing its base class loads all of `multiprocessing`."""

from concurrent.futures.process import BrokenProcessPool

from skerry.model.errors import SkerryError


class BrokenPool(SkerryError, BrokenProcessPool):
    """The pool can run no more tasks: its workers cannot start, or their initializer failed."""
