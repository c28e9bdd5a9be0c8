"""Counts visits in Redis: POST /<name> answers with that name's new count."""

import os
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REDIS = ("127.0.0.1", int(os.environ["REDIS_PORT"]))


def redis(*words: str) -> bytes:
    """Runs a command whose answer is one line, and gives that line's value."""
    items = [word.encode() for word in words]
    command = b"*%d\r\n" % len(items)
    command += b"".join(b"$%d\r\n%s\r\n" % (len(item), item) for item in items)
    with socket.create_connection(REDIS, timeout=2) as connection:
        connection.sendall(command)
        answer = connection.makefile("rb").readline()
    if not answer.startswith((b"+", b":")):
        raise ConnectionError(f"Redis answered {answer!r}")
    return answer[1:].strip()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        # A process counts as up before it listens, so the health probe waits for Redis.
        self.answer_with("PING")

    def do_POST(self) -> None:
        self.answer_with("INCR", f"visits:{self.path}")

    def answer_with(self, *command: str) -> None:
        try:
            status, body = HTTPStatus.OK, redis(*command)
        except OSError as error:
            status, body = HTTPStatus.SERVICE_UNAVAILABLE, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        if self.path != "/health":
            super().log_request(code, size)


if __name__ == "__main__":
    address = ("127.0.0.1", int(os.environ["PORT"]))
    ThreadingHTTPServer(address, Handler).serve_forever()
