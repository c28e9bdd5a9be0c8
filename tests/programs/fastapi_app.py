"""A FastAPI app that knows nothing of a gateway. It redirects /items to /items/."""

import socket

import uvicorn
from fastapi import FastAPI

app = FastAPI()


@app.get("/items/")
def items(limit: int) -> list[int]:
    return list(range(limit))


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}")
uvicorn.Server(uvicorn.Config(app)).run(sockets=[listener])
