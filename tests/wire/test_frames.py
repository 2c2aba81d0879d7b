import pickle
import random
import struct
import tracemalloc

import pytest

from skerry.wire import frames
from skerry.wire.memory import LARGE_BYTES
from skerry.wire.pickling import dumps_reply


def decode_in_pieces(data, sizes):
    decoder, found, at = frames.Decoder(frames.TASK_LIMIT_BYTES), [], 0
    while at < len(data):
        piece = data[at : at + next(sizes)]
        if decoder.gap is None:
            found += decoder.feed(piece)
        else:
            piece = piece[: len(decoder.gap)]
            decoder.gap[: len(piece)] = piece
            found += decoder.filled(len(piece))
        at += len(piece)
    return [(*head, bytes(body), list(map(bytes, buffers))) for *head, body, buffers in found]


@pytest.mark.parametrize("seed", range(20))
def test_frames_survive_any_split(seed):
    chance = random.Random(seed)

    def some_bytes():
        large = LARGE_BYTES
        return chance.randbytes(chance.choice([0, 1, 40, large - 1, large, large + 70_000]))

    sent = [
        (frames.CALL, n, 2**64 - 1, 0, some_bytes(), [some_bytes() for _ in range(n % 3)])
        for n in range(8)
    ]
    data = b"".join(part for frame in sent for part in frames.encode(*frame))
    sizes = iter(lambda: chance.choice([1, 7, 33, 4096, 65536, 1 << 20]), None)
    assert decode_in_pieces(data, sizes) == sent


def test_large_bytes_are_copied_neither_to_be_sent_nor_to_be_loaded():
    value = random.Random(0).randbytes(8 << 20)
    tracemalloc.start()
    try:
        body, buffers, *_ = dumps_reply({"key": value})
        header, sent, *rest = frames.encode(frames.RESULT, 1, 0, 0, body, buffers)
        decoder = frames.Decoder(frames.TASK_LIMIT_BYTES)
        decoder.feed(header)
        decoder.gap[:] = sent
        decoder.filled(len(sent))
        [(*_, body, buffers)] = decoder.feed(b"".join(rest))
        assert pickle.loads(body, buffers=buffers) == {"key": value}
        assert tracemalloc.get_traced_memory()[1] < 9 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("kind", "size"), [(frames.CONTROL, 101), (frames.BUFFER, 1)])
def test_what_a_link_does_not_allow_is_refused_from_the_header_alone(kind, size):
    decoder = frames.Decoder(100)
    assert len(decoder.feed(*frames.encode(frames.CONTROL, 0, 0, 0, bytes(100)))) == 1
    with pytest.raises(frames.ProtocolError):
        decoder.feed(struct.pack("<BQQQQ", kind, 0, 0, 0, size))
