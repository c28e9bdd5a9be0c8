"""Two Kafka brokers behind a SCRAM login, with two partitions that each lag by 7.

A line on the socket of orders takes the `bootstrap` broker, a partition's `leader` or
the group's `coordinator` away, or brings it back.
"""

import socketserver
import struct
import threading

from scramp import ScramException, ScramMechanism

LIST_OFFSETS, METADATA, OFFSET_FETCH, FIND_COORDINATOR = 2, 3, 9, 10
HANDSHAKE, AUTHENTICATE = 17, 36
NO_COORDINATOR, LOGIN_FAILED = 15, 58
COMMIT, END = 3, 10
NULL = b"\xff\xff"
away = set()


def pack(layout, *values):
    return struct.pack(">" + layout, *values)


def text(value):
    return pack("h", len(value)) + value.encode()


def array(items):
    return pack("i", len(items)) + b"".join(items)


def of_topic(partitions):
    return array([text("orders") + array(partitions)])


def answer(key, body):
    """What follows the throttle time."""
    node = pack("i", 1) + text("127.0.0.1") + pack("i", broker.server_address[1])
    if key == METADATA:
        leaders = enumerate([1, -1 if "leader" in away else 1])
        partitions = [pack("hiiii", 0, id, leader, 0, 0) for id, leader in leaders]
        topic = pack("h", 0) + text("orders") + b"\0" + array(partitions)
        return array([node + NULL]) + NULL + pack("i", 1) + array([topic])
    if key == FIND_COORDINATOR:
        return pack("h", NO_COORDINATOR if "coordinator" in away else 0) + NULL + node
    if key == OFFSET_FETCH:
        commits = [pack("iqhh", id, COMMIT, -1, 0) for id in (0, 1)]
        return of_topic(commits) + pack("h", 0)
    assert key == LIST_OFFSETS
    asked = struct.iter_unpack(">iq", body.partition(b"orders")[2][4:])
    ends = {-2: 0, -1: END}
    return of_topic([pack("ihqq", id, 0, -1, ends[end]) for id, end in asked])


class Broker(socketserver.StreamRequestHandler):
    def handle(self):
        self.steps = 0
        while size := self.rfile.read(4):
            request = self.rfile.read(int.from_bytes(size, "big"))
            key, _, number, name_length = struct.unpack_from(">hhih", request)
            if self.server is bootstrap and "bootstrap" in away:
                return
            reply = pack("i", number) + self.reply(key, request[10 + name_length :])
            self.wfile.write(pack("i", len(reply)) + reply)

    def reply(self, key, body):
        if key == HANDSHAKE:
            mechanism = ScramMechanism(body[2:].decode())
            users = {"reader": mechanism.make_auth_info("hunter2", 4096)}
            self.scram = mechanism.make_server(users.__getitem__)
            return pack("h", 0) + array([])
        if key == AUTHENTICATE:
            try:
                error, message = 0, self.step(body[4:].decode()).encode()
            except ScramException:
                error, message = LOGIN_FAILED, b""
            return pack("h", error) + NULL + pack("i", len(message)) + message
        assert self.steps == 2
        return pack("i", 0) + answer(key, body)

    def step(self, message):
        if self.steps == 0:
            self.scram.set_client_first(message)
            self.steps = 1
            return self.scram.get_server_first()
        self.scram.set_client_final(message)
        self.steps = 2
        return self.scram.get_server_final()


class Orders(socketserver.StreamRequestHandler):
    def handle(self):
        away.symmetric_difference_update({self.rfile.readline().decode().strip()})
        self.wfile.write(b"done")


def serve(handler):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever).start()
    return server


bootstrap, broker, orders = serve(Broker), serve(Broker), serve(Orders)
print("ready", *(f"127.0.0.1:{it.server_address[1]}" for it in (bootstrap, orders)))
threading.Event().wait()
