"""What every pod runs first, as `python3 -c` with a call of `main` appended.

It unpacks Skerry, so it cannot use it.
"""

import os
import sys

ROOT = "/skerry"  # the working folder
GIVEN = "/skerry-given"  # where Secrets are mounted
UNFIT_STATUS = 78


def main(
    version: str,
    inlet_port: int,
    paths: list[str],
    parcels: list[tuple[str, int, str]],
    launcher: list[str],
    call: list[str],
) -> None:
    """The types are quoted so that an older Python gets as far as saying that it is older."""
    if (found := "{}.{}".format(*sys.version_info)) != version:
        print(f"its image has Python {found} and the driver has Python {version}")
        sys.exit(UNFIT_STATUS)
    if inlet_port:  # first, so that the driver's tunnels are made while the rest is done
        import _socket

        inlet = _socket.socket()
        inlet.bind(("127.0.0.1", inlet_port))
        inlet.listen()
        os.set_inheritable(descriptor := inlet.detach(), True)
        os.environ["SKERRY_INLET"] = str(descriptor)
    sys.path[: not sys.flags.isolated] = paths = [f"{ROOT}/{path}" for path in paths]
    for folder, parts, depot in parcels:
        if not os.path.exists(folder):  # an earlier container of the pod has unpacked it
            os.makedirs(draft := f"{folder}.partial", exist_ok=True)
            if depot:
                from skerry.staging.depot import download

                download(depot, f"{GIVEN}/{folder}.reader", draft)
            else:
                unpack([f"{GIVEN}/{folder}.{part}" for part in range(parts)], draft)
            os.rename(draft, folder)
            sys.path_importer_cache.pop(f"{ROOT}/{folder}", None)
    if not sys.flags.isolated:  # a lent interpreter's modules would not suit the image's own
        os.environ["PYTHONPATH"] = ":".join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))
    if launcher:
        os.execv(launcher[0], launcher + call)
    __import__(call[0])
    sys.modules[call[0]].main(*call[1:])


def unpack(parts: list[str], folder: str) -> None:
    """Undo `shipping.squeeze`."""
    import marshal
    import zlib

    content = b""
    for part in parts:
        with open(part, "rb") as file:
            content += file.read()
    folders, files = marshal.loads(zlib.decompress(content))
    for name in folders:
        os.makedirs(f"{folder}/{name}", exist_ok=True)
    for name, mode, data in files:
        descriptor = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, mode)
        while data:
            data = data[os.write(descriptor, data) :]
        os.close(descriptor)
