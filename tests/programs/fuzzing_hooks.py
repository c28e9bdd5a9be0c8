"""Hooks for schemathesis, which aim some of its requests at things that exist.

A generated name or id is nearly always unknown, and gets only a 404.
"""

import os
from collections import Counter

import requests
import schemathesis

GATEWAY = os.environ["GATEWAY"]
UPSTREAM = os.environ["UPSTREAM"]
ADMIN = {"Authorization": f"Bearer {os.environ['ADMIN_TOKEN']}"}
ORDERS = {"job": {}, "job-schedules": {"Schedule": "0 0 1 1 *"}}
# The gateway fetches what these name, so they never leave the test's own server.
FETCHED = {"openapi_url": f"{UPSTREAM}/openapi.json", "base_url": f"{UPSTREAM}/v1"}
# For the parameters that an operation cannot do without.
PLAIN = {"by": 1, "state": "failed", **FETCHED}
# Enough for every choice of an operation's aim to have its turn.
PLAIN_TURNS = 10
# Stands for the value that was generated.
KEEP = object()

turns = Counter()
succeeded = set()
admin = requests.Session()
admin.headers.update(ADMIN)


def take(case, key, choices):
    """Goes round the choices, for each operation by itself."""
    slot = (case.operation.label, key)
    turns[slot] += 1
    return choices[(turns[slot] - 1) % len(choices)]


def aim(case, name, choices):
    if name in case.path_parameters:
        choice = take(case, name, choices)
        if choice is not KEEP:
            case.path_parameters[name] = choice() if callable(choice) else choice


def queued(path, **headers):
    reply = admin.post(f"{GATEWAY}/async-function/hello/{path}", headers=headers)
    return reply.headers["SlimFaas-Element-Id"]


def ended(path):
    # The document's example is this function, so a generated request can pause it.
    admin.post(f"{GATEWAY}/async-calls/hello/resume").raise_for_status()
    call = queued(path)
    admin.get(f"{GATEWAY}/async-calls/hello/{call}?wait=60").raise_for_status()
    return call


def delayed():
    return queued("ok", **{"SlimGate-Delay": "3600"})


def stored(space):
    admin.post(f"{GATEWAY}/data/{space}?id=known", data="41").raise_for_status()
    return "known"


def aim_at_calls(case):
    if "id" not in case.path_parameters:
        aim(case, "function", ["steered", KEEP, "guarded", "private"])
        return
    aim(case, "function", ["hello"] * 4 + [KEEP])
    aim(case, "id", [lambda: ended("fail"), lambda: ended("ok"), delayed, KEEP])
    # Only the first two have surely ended. Another could be held for five minutes.
    if "wait" in case.query and turns[case.operation.label, "id"] % 4 not in (1, 2):
        case.query["wait"] = 0.01


def aim_at_tools(case):
    aim(case, "function", ["pets", "server", KEEP, "guarded", "pets"])
    aim(case, "name", ["get_pets_id", "post_pets", KEEP])
    if isinstance(case.body, dict) and "jsonrpc" in case.body:
        methods = ["tools/list", KEEP, "initialize", "tools/call", "ping", KEEP, KEEP]
        method = take(case, "method", methods)
        if method is not KEEP:
            case.body = {**case.body, "jsonrpc": "2.0", "id": 1, "method": method}
            case.headers.pop("MCP-Protocol-Version", None)


def made(route):
    reply = admin.post(f"{GATEWAY}/{route}/report", json=ORDERS[route])
    return reply.json()["Id"]


def aim_at_jobs(case, route):
    aim(case, "name", ["report", "report", KEEP, "private", "report"])
    aim(case, "id", [lambda: made(route), KEEP])
    if isinstance(case.body, dict):
        choice = take(case, "body", ["replaced", "completed", "kept"])
        if choice == "replaced":
            case.body = ORDERS[route]
        elif choice == "completed":
            case.body = {**case.body, "Image": "", **ORDERS[route]}
    # A run that has not failed yet would hold its log open.
    if case.path.endswith("/logs"):
        case.query["follow"] = "false"


def plain_until_it_succeeds(case):
    """Leaves out what was generated, so that an operation's success does not rest on the seed."""
    label = case.operation.label
    if label in succeeded or turns[label] >= PLAIN_TURNS:
        return
    turns[label] += 1
    case.headers = {
        k: v for k, v in case.headers.items() if k.lower() == "content-type"
    }
    needed = [
        it.name for it in case.operation.query if it.is_required or it.name in FETCHED
    ]
    case.query = {name: PLAIN[name] for name in needed}


@schemathesis.hook
def before_call(context, case, kwargs):
    case.query.update(
        {name: url for name, url in FETCHED.items() if name in case.query}
    )
    # A request with another method tests only the 405, and must not use up a turn.
    if case.method != case.operation.method.upper():
        return
    plain_until_it_succeeds(case)
    if "IS_ADMIN_AT_TIMES" in os.environ and take(case, "admin", [True, True, False]):
        case.headers.update(ADMIN)

    match case.path.split("/")[1:]:
        case ["data", space, *_]:
            aim(case, "id", [lambda: stored(space), KEEP])
        case ["async-calls", *_]:
            aim_at_calls(case)
        case ["mcp" | "tools", *_]:
            aim_at_tools(case)
        case ["job" | "job-schedules" as route, *_]:
            aim_at_jobs(case, route)
        case ["dashboard", *_]:
            aim(case, "file", ["main.mjs", "theme.css", "icon.svg", KEEP])
        case [".well-known", *_]:
            aim(case, "path", ["mcp", KEEP])
        case _:
            aim(case, "name", ["hello", KEEP, "private", "guarded"])
            aim(case, "event", ["news", KEEP])


@schemathesis.hook
def after_call(context, case, response):
    if response.status_code < 300 and case.method == case.operation.method.upper():
        succeeded.add(case.operation.label)
        with open(os.environ["SUCCESSES"], "a") as successes:
            print(case.operation.label, file=successes)
