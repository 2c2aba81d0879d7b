"""Another member, as this one sees it."""

from collections import deque

from skerry.wire import frames
from skerry.wire.frames import Frame
from skerry.wire.link import Link
from skerry.wire.memory import allocate

_MAILBOX_BYTES = 256 << 20
_MESSAGE_OVERHEAD_BYTES = 256


class Peer:
    def __init__(self, rank: int, link: Link, window: memoryview | None) -> None:
        self.rank, self.link, self.descriptor = rank, link, link.fileno()
        self.window = window  # its shared memory, if it is on this host
        self.pieces: deque[Frame] = deque()  # of this round and, at most, the next
        self.mail: deque[Frame] = deque()
        self._mail_bytes = 0
        link.decoder = _PieceDecoder()

    @property
    def mailbox_full(self) -> bool:
        """One message always fits, whatever its size."""
        return self._mail_bytes > _MAILBOX_BYTES and len(self.mail) > 1

    def read(self) -> None:
        for frame in self.link.read():
            if frame[0] == frames.MESSAGE:
                self.mail.append(frame)
                self._mail_bytes += _size(frame)
            else:
                self.pieces.append(frame)

    def take_mail(self) -> Frame:
        self._mail_bytes -= _size(self.mail[0])
        return self.mail.popleft()


def _size(frame: Frame) -> int:
    return _MESSAGE_OVERHEAD_BYTES + len(frame[4]) + sum(map(len, frame[5]))


class _PieceDecoder(frames.Decoder):
    """Reads pieces into two buffers in turn, since fresh memory is slow to fill."""

    def __init__(self) -> None:
        super().__init__(frames.TASK_LIMIT_BYTES)
        self._rooms = deque([memoryview(b"")] * 2)

    def _make_room(self, kind: int, size: int) -> memoryview:
        if kind != frames.PIECE:
            return allocate(size)
        self._rooms.rotate()
        if len(self._rooms[0]) < size:
            self._rooms[0] = allocate(size)
        return self._rooms[0][:size]
