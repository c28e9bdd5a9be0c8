"""A worker on the unmodified slimfaas-client. Its argument is the gateway's /ws URL."""

import asyncio
import json
import sys

from slimfaas_client import SlimFaasClient, SlimFaasClientConfig, SubscribeEventConfig

client = SlimFaasClient(
    sys.argv[1],
    SlimFaasClientConfig(
        function_name="job",
        subscribe_events=[SubscribeEventConfig(name="news")],
        configuration=json.dumps({"DefaultAsync": {"TimeoutRetries": [0]}}),
    ),
)
callbacks = []


async def echo(request):
    headers = {
        "Content-Type": request.headers["Content-Type"],
        "X-Seen": [f"{request.method} {request.path} {request.query}"],
    }
    await request.response.start(201, headers)
    async for chunk in request.body:
        await request.response.write(chunk)


async def work(request):
    if request.body != b"work":
        return 400
    if request.path == "later":
        callbacks.append(asyncio.create_task(client.send_callback(request.element_id)))
        return 202
    if request.path == "broken":
        raise RuntimeError("this handler always fails")
    return 503 if request.path == "flaky" and not request.is_last_try else 200


async def note(event):
    print("event", event.event_name, event.path, len(event.body))


client.on_sync_request(echo)
client.on_async_request(work)
client.on_publish_event(note)
asyncio.run(client.run_forever())
