"""What a YARN container runs first. It finds its keys among the container's tokens."""

import importlib
import os
import sys

import msgspec

from skerry.wire.messages import Invitation
from skerry.yarn.credentials import container_tokens

INVITATION_SECRET = "skerry.invitation"


def main(job: str, *args: str) -> None:
    if job == "drive":
        sys.exit(importlib.import_module("skerry.services.detached").serve(*args))
    secret = container_tokens().secrets[INVITATION_SECRET]
    if job == "lend":
        from skerry.clusters.yarn.attaching import lend

        return lend(msgspec.json.decode(secret, type=Invitation))
    importlib.import_module("skerry.evaluator").main(os.environ["CONTAINER_ID"], job, secret)
