"""What a client asks of an app's driver. Each is answered with an `Answer` or a `Refusal`."""

import msgspec

from skerry.model.definitions import Definition
from skerry.model.roles import Plan
from skerry.model.status import Status
from skerry.wire import frames, messages
from skerry.wire.messages import Refusal, Tagged


class Query(Tagged, frozen=True):
    detailed: bool = False
    vitals: bool = False


class Flex(Tagged, frozen=True):
    id: str  # an order that is sent again, to the next driver, is carried out only once
    role: str
    count: int
    relative: bool


class Upgrade(Tagged, frozen=True):
    id: str
    plan: Plan
    definitions: dict[str, Definition]
    hidden: list[str]


class Halt(Tagged, frozen=True):
    pass


class Kill(Tagged, frozen=True):
    """For chaos. It names one container or one driver, so that sending it again is harmless."""

    container: str = ""
    whole: bool = False  # with its supervisor, by the manager
    epoch: int = 0


class Answer(Tagged, frozen=True):
    """Sent once the order is recorded, or else with why nothing can be."""

    status: Status
    unsaved: str = ""


type Order = Query | Flex | Upgrade | Halt | Kill

_orders: msgspec.msgpack.Decoder[Order] = msgspec.msgpack.Decoder(Order)
_replies: msgspec.msgpack.Decoder[Answer | Refusal] = msgspec.msgpack.Decoder(Answer | Refusal)


def decode_order(frame: frames.Frame) -> Order:
    return messages.decode_with(_orders, frame)


def decode_reply(frame: frames.Frame) -> Answer | Refusal:
    return messages.decode_with(_replies, frame)
