"""An exporter on the official client library, whose metrics follow the clock."""

import time
from wsgiref.simple_server import make_server

from prometheus_client import Counter, Gauge, Histogram, Summary, make_wsgi_app

CALLS_PER_SECOND = 200

calls = Counter("app_calls", "Calls answered.", ["code", "route"])
seconds = Histogram("app_call_seconds", "Time to answer.", ["route"])
sizes = Summary("app_reply_bytes", "Size of replies.")
waiting = Gauge("app_waiting", "Jobs that wait.", ["queue"])
workers = Gauge("app_workers", "Workers of a queue.", ["queue", "pool"])
backlog = Gauge("app_backlog", "A backlog that keeps growing.")

for queue, jobs, count in [("mail", 12, 3), ('say "hi", \\ go', 30, 5)]:
    waiting.labels(queue).set(jobs)
    workers.labels(queue, "default").set(count)

started = time.monotonic()
made = 0
page = make_wsgi_app()


def app(environ, start_response):
    """Makes up the calls that are due, so that a stall does not change their rate."""
    global made
    while made < (time.monotonic() - started) * CALLS_PER_SECOND:
        made += 1
        route = "/orders" if made % 4 else "/stock"
        code = "500" if made % 10 == 0 else "200"
        calls.labels(code, route).inc(exemplar={"trace_id": f"{made:032x}"})
        seconds.labels(route).observe((made % 25) ** 2 / 500)
        sizes.observe(100 + made % 7 * 50)
        backlog.inc(0.25)
    return page(environ, start_response)


server = make_server("127.0.0.1", 0, app)
print(f"http://127.0.0.1:{server.server_port}")
server.serve_forever()
