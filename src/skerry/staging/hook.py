"""Runs in containers as `sitecustomize`, and joins the archives into one environment.

It finds them from the interpreter's own path, so a child needs no variable to do the same. It
runs before Skerry can be imported, at every start, so it uses only what `site` has loaded.
"""

import os
import site
import sys

PYTHON = "skerry-python"
PACKAGES = "skerry-packages"
MODULES = "skerry-modules"
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
OTHER_SITES = "other-sites"
VENV_MARK = "was-venv"
BOOT = "boot"


def _join_archives() -> None:
    # By name only: each archive is a link, and `..` would lead into the manager's cache.
    root = os.path.abspath(sys.executable).rsplit("/", 3)[0]
    packages, here = f"{root}/{PACKAGES}", os.path.dirname(__file__)
    if os.path.basename(here) == BOOT:
        # The user's own interpreter, which a wrapper led here. Hide that from other Pythons.
        sys.executable = f"{packages}/bin/python"
        sys.path.remove(here)
        if rest := os.environ.pop("PYTHONPATH").partition(":")[2]:
            os.environ["PYTHONPATH"] = rest
    elif os.path.exists(f"{packages}/{VENV_MARK}"):
        sys.prefix = sys.exec_prefix = packages

    sys.path.insert(0, f"{root}/{MODULES}")
    site.addsitedir(f"{packages}/{SITE}")
    if os.path.isdir(others := f"{packages}/{OTHER_SITES}"):
        for name in sorted(os.listdir(others)):
            site.addsitedir(f"{others}/{name}")

    for folder in sys.path:
        if folder != here and os.path.isfile(displaced := f"{folder}/sitecustomize.py"):
            import runpy

            runpy.run_path(displaced, run_name="sitecustomize")
            break


if __name__ == "sitecustomize":
    _join_archives()
