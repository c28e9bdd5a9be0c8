"""FastMCP on an OpenAPI document.

`serve DOCUMENT API_URL PORT` serves its tools, in FastMCP's fastest mode: stateless, with JSON answers.
`compile DOCUMENT` prints the seconds to read it, the seconds to list its tools, and their number.
"""

import asyncio
import json
import sys
import time
from pathlib import Path
from typing import Any

import httpx2
import uvicorn
import yaml
from fastmcp import FastMCP


def read(path: str) -> Any:
    text = Path(path).read_bytes()
    is_json = text.lstrip().startswith(b"{")
    return json.loads(text) if is_json else yaml.load(text, yaml.CSafeLoader)


def convert(document: Any, api: str) -> FastMCP:
    return FastMCP.from_openapi(document, httpx2.AsyncClient(base_url=api))


def serve(path: str, api: str, port: str) -> None:
    app = convert(read(path), api).http_app(stateless_http=True, json_response=True)
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning")


def time_compiling(path: str) -> None:
    # The first conversion imports modules, which is no part of compiling.
    convert(read("pets.json"), "http://127.0.0.1")
    started = time.perf_counter()
    document = read(path)
    parsed = time.perf_counter()
    tools = asyncio.run(convert(document, "http://127.0.0.1").list_tools())
    print(json.dumps([parsed - started, time.perf_counter() - started, len(tools)]))


if sys.argv[1] == "serve":
    serve(*sys.argv[2:])
else:
    time_compiling(*sys.argv[2:])
