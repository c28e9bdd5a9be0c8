"""Calls grpc_server.py at ADDRESS under PREFIX, and prints what came back."""

import sys
from queue import SimpleQueue

import grpc

address, prefix = sys.argv[1:]
service = f"{prefix}/pkg.Service"

with grpc.insecure_channel(address) as channel:
    shout = channel.unary_unary(f"{service}/Shout")
    answer, call = shout.with_call(b"hello")
    length = dict(call.trailing_metadata())["x-length"]
    print(f"unary: {answer.decode()}, trailer x-length={length}")
    print(f"large: {shout(b'x' * 3_000_000).count(b'X')} bytes")

    try:
        channel.unary_unary(f"{service}/Fail")(b"")
    except grpc.RpcError as error:
        print(f"failing: {error.code().name} {error.details()}")

    # Each message is sent only once the one before it is answered.
    outbox = SimpleQueue()
    chat = channel.stream_stream(f"{service}/Chat")(iter(outbox.get, None))
    answers = []
    for word in [b"one", b"two", b"three"]:
        outbox.put(word)
        answers.append(next(chat))
    outbox.put(None)
    answers.extend(chat)
    print(f"chat: {b' '.join(answers).decode()}, {chat.code().name}")
