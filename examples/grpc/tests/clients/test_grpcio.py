"""Python's grpcio, as the client and as the server."""

import os
import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import Any

import grpc
import pytest

from served import WAIT, Served, run

messages, services = grpc.protos_and_services("tally.proto")
Number, Counting = messages.Number, messages.Counting
DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture
def channel(served: Served) -> grpc.Channel:
    if served.certificate is None:
        return grpc.insecure_channel(served.address, DIRECT)
    trust = grpc.ssl_channel_credentials(served.certificate.read_bytes())
    return grpc.secure_channel(served.address, trust, DIRECT)


@pytest.fixture
def tally(channel: grpc.Channel) -> Iterator[Any]:
    with channel:
        yield services.TallyStub(channel)


def code_of(call: Any, *arguments: Any, timeout: float = WAIT, **options: Any) -> grpc.StatusCode:
    with pytest.raises(grpc.RpcError) as failure:
        list(call(*arguments, timeout=timeout, **options))
    return failure.value.code()


def test_each_kind_of_call(tally: Any) -> None:
    receipt = [("receipt-bin", b"\0\xff")]
    number, call = tally.Double.with_call(Number(value=21), metadata=receipt, timeout=WAIT)
    assert (number.value, list(call.trailing_metadata())) == (42, receipt)
    assert [number.value for number in tally.Count(Counting(last=3), timeout=WAIT)] == [1, 2, 3]
    assert tally.Sum((Number(value=value) for value in range(1001)), timeout=WAIT).value == 500_500

    inputs = queue.SimpleQueue()
    totals = tally.Accumulate(iter(inputs.get, None), timeout=WAIT)
    for value, total in [(3, 3), (4, 7)]:
        inputs.put(Number(value=value))
        assert next(totals).value == total
    inputs.put(None)
    assert list(totals) == []


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_the_limit_on_size(tally: Any, compression: grpc.Compression) -> None:
    large, too_large = Number(note=bytes(3 << 20)), Number(note=bytes(5 << 20))
    assert tally.Double(large, compression=compression, timeout=WAIT) == large
    code = code_of(tally.Double, too_large, compression=compression)
    assert code == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_failures_have_their_codes(tally: Any, channel: grpc.Channel) -> None:
    assert code_of(tally.Double, Number(value=2**62)) == grpc.StatusCode.OUT_OF_RANGE
    slow = Counting(last=1, pause={"seconds": 3600})
    assert code_of(tally.Count, slow, timeout=0.05) == grpc.StatusCode.DEADLINE_EXCEEDED
    assert code_of(channel.unary_unary("/tally.Tally/Halve"), b"") == grpc.StatusCode.UNIMPLEMENTED
    assert code_of(channel.unary_unary("/tally.Tally/Double"), b"\xff") == grpc.StatusCode.INTERNAL


def test_a_stop_lets_a_stream_finish(served: Served, tally: Any) -> None:
    numbers = tally.Count(Counting(last=5, pause={"nanos": 50_000_000}), timeout=WAIT)
    next(numbers)
    served.process.terminate()
    assert [number.value for number in numbers] == [2, 3, 4, 5]
    assert served.process.wait(WAIT) == 0


class Tally(services.TallyServicer):
    def Double(self, number: Any, context: grpc.ServicerContext) -> Any:
        if not 0 < context.time_remaining() < 31:
            context.abort(grpc.StatusCode.INTERNAL, "the client's deadline has not come along")
        if number.value >= 2**62:
            context.abort(grpc.StatusCode.OUT_OF_RANGE, "100% too “large”")
        return Number(value=2 * number.value)

    def Count(self, counting: Any, _: grpc.ServicerContext) -> Iterator[Any]:
        return (Number(value=value + 1) for value in range(counting.last))

    def Sum(self, numbers: Iterator[Any], _: grpc.ServicerContext) -> Any:
        return Number(value=sum(number.value for number in numbers))

    def Accumulate(self, numbers: Iterator[Any], _: grpc.ServicerContext) -> Iterator[Any]:
        return (Number(value=total) for total in accumulate(number.value for number in numbers))


def test_our_client_calls_a_grpcio_server(program: Path, identity: tuple[Path, Path]) -> None:
    chain, key = identity
    server = grpc.server(ThreadPoolExecutor(2))
    services.add_TallyServicer_to_server(Tally(), server)
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), chain.read_bytes())])
    urls = [
        f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}",
        f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}",
    ]
    server.start()
    try:
        for url in urls:
            output = run(program, "call", url, env=os.environ | {"SSL_CERT_FILE": str(chain)})
            assert output.decode().splitlines() == [
                *["double: 42", "count: 1", "count: 2", "sum: 5050", "so far: 3", "so far: 7"],
                "refused: OutOfRange: 100% too “large”",
            ]
    finally:
        server.stop(None)
