"""Talks to the WebSocket echo at URL, and prints what came back."""

import sys

from websockets.sync.client import connect

with connect(sys.argv[1]) as socket:
    socket.send("hello")
    print(f"text: {socket.recv()}")
    data = bytes(range(256)) * 2000
    socket.send(data)
    print(f"binary: {'intact' if socket.recv() == data else 'changed'}")
    socket.ping().wait()
    print("pong")
print(f"closed: {socket.close_code}")
