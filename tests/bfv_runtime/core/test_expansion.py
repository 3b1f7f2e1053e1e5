"""The core's SHAKE128 against Python's."""

import hashlib

import numpy as np
import pytest

from bfv_runtime import _core

PRIMES = [2**47 + 5, 2**48 - 59, 65537, 257, 2**60 - 93, 2**33 + 17, 2**25 + 35]  # some pass over half of their words


def expected(message, prime, n):
    bits = prime.bit_length()
    width = -(-bits // 8)
    stream = hashlib.shake_128(message).digest(3 * n * width)
    words = (int.from_bytes(stream[at : at + width], "little") % 2**bits for at in range(0, len(stream), width))
    return [word for word in words if word < prime][:n]


@pytest.mark.parametrize("count", [1, 4, 7])
def test_each_limb_is_the_stream_of_its_message(simd, count):
    messages = [bytes(range(length)) for length in (50, 0, 167, 8, 7, 1, 166)][:count]
    _core.expand(simd, messages, PRIMES[:count], rows := np.empty((count, 500), dtype=np.uint64))
    assert rows.tolist() == [expected(message, prime, 500) for message, prime in zip(messages, PRIMES, strict=False)]


@pytest.mark.parametrize(
    ("messages", "primes"), [([bytes(168)], [257]), ([b""], [1]), ([], [257]), ([b"", b""], [257, 257])]
)
def test_what_does_not_fit_one_row_is_refused(simd, messages, primes):
    with pytest.raises(ValueError, match=r"message|shape"):
        _core.expand(simd, messages, primes, np.empty((1, 8), dtype=np.uint64))
