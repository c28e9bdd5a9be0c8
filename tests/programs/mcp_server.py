"""The server that the MCP conformance suite expects, written with the official SDK.

It serves HTTP on $PORT, or its standard input and output with --stdio.
"""

import os
import sys
import warnings

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ToolsListChanged,
)
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError

warnings.simplefilter("ignore", MCPDeprecationWarning)

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
WAV = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQAAAAA="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
STRING = {"type": "string"}
ROOTS = {"method": "roots/list", "params": {}}

bus = InMemorySubscriptionBus()
TOOLS = {}


def tool(function):
    TOOLS[function.__name__] = function
    return function


def text(words):
    return {"type": "text", "text": words}


def embedded(uri, words, kind="text/plain"):
    resource = {"uri": uri, "mimeType": kind, "text": words}
    return {"type": "resource", "resource": resource}


def result(*content, **rest):
    return types.CallToolResult.model_validate({"content": content, **rest})


def form(**properties):
    return {"type": "object", "properties": properties}


def question(field, kind="string"):
    schema = form(**{field: {"type": kind}}) | {"required": [field]}
    params = {"message": f"What is the {field}?", "requestedSchema": schema}
    return {"method": "elicitation/create", "params": params}


def sampling(prompt):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def needs(params, requests, state=None):
    """What to answer until the client has given all of `requests`."""
    if requests.keys() <= (params.input_responses or {}).keys():
        if params.request_state != state:
            raise MCPError(types.INVALID_PARAMS, "The requestState is not ours")
        return None
    asked = {"inputRequests": requests, "requestState": state}
    return types.InputRequiredResult.model_validate(asked)


FIXED = {
    "test_simple_text": [text("This is a simple text response for testing.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": WAV, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://embedded-resource", "Embedded.")],
    "test_multiple_content_types": [
        text("Multiple content types test:"),
        IMAGE,
        embedded("test://mixed-content-resource", "{}", "application/json"),
    ],
    "process_id": [text(str(os.getpid()))],
}

CONFIRM = {"confirm": question("ok", "boolean")}
ASKING = {
    "test_input_required_result_elicitation": ({"user_name": question("name")},),
    "test_streaming_elicitation": ({"user_name": question("name")},),
    "test_input_required_result_sampling": ({"capital_question": sampling("Paris?")},),
    "test_input_required_result_capabilities": ({"greeting": sampling("Greet")},),
    "test_input_required_result_list_roots": ({"client_roots": ROOTS},),
    "test_input_required_result_request_state": (CONFIRM, "confirming"),
    "test_input_required_result_tampered_state": (CONFIRM, "confirming"),
    "test_input_required_result_multiple_inputs": (
        {
            "user_name": question("name"),
            "greeting": sampling("Greet"),
            "client_roots": ROOTS,
        },
        "gathering",
    ),
}


@tool
async def test_input_required_result_multi_round(ctx, params):
    first = params.request_state != "second" and needs(
        params, {"step1": question("name")}, "first"
    )
    second = first or needs(params, {"step2": question("color")}, "second")
    return second or result(text("Both steps are done."))


@tool
async def test_error_handling(ctx, params):
    return result(text("This tool intentionally returns an error"), isError=True)


@tool
async def test_tool_with_logging(ctx, params):
    for step in ["execution started", "processing data", "execution completed"]:
        await ctx.session.send_log_message(
            "info", f"Tool {step}", related_request_id=ctx.request_id
        )
        await anyio.sleep(0.05)
    return result(text("Logged."))


TOOLS["test_logging_tool"] = test_tool_with_logging


@tool
async def test_tool_with_progress(ctx, params):
    for progress in [0, 50, 100]:
        await ctx.session.report_progress(progress, 100)
        await anyio.sleep(0.05)
    return result(text("Done."))


@tool
async def test_sampling(ctx, params):
    content = text(params.arguments["prompt"])
    message = types.SamplingMessage.model_validate({"role": "user", "content": content})
    answer = await ctx.session.create_message(
        [message], max_tokens=100, related_request_id=ctx.request_id
    )
    return result(text(f"LLM response: {answer.content.text}"))


@tool
async def test_missing_capability(ctx, params):
    if ctx.session.client_capabilities.sampling is None:
        needed = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "No sampling", needed)
    return result(text("It has sampling."))


async def elicit(ctx, message, schema):
    answer = await ctx.session.elicit_form(message, schema, ctx.request_id)
    said = f"action={answer.action}, content={answer.content}"
    return result(text(f"Elicitation completed: {said}"))


@tool
async def test_elicitation(ctx, params):
    schema = form(username=STRING, email=STRING) | {"required": ["username", "email"]}
    return await elicit(ctx, params.arguments["message"], schema)


@tool
async def test_elicitation_sep1034_defaults(ctx, params):
    states = ["active", "inactive", "pending"]
    schema = form(
        name=STRING | {"default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status=STRING | {"enum": states, "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    return await elicit(ctx, "Check the defaults", schema)


@tool
async def test_elicitation_sep1330_enums(ctx, params):
    untitled = STRING | {"enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    schema = form(
        untitledSingle=untitled,
        titledSingle=STRING | {"oneOf": titled},
        legacyEnum=STRING
        | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": untitled},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    return await elicit(ctx, "Choose", schema)


@tool
async def test_trigger_tool_change(ctx, params):
    await bus.publish(ToolsListChanged())
    return result(text("Announced."))


@tool
async def test_trigger_prompt_change(ctx, params):
    await bus.publish(PromptsListChanged())
    return result(text("Announced."))


async def list_tools(ctx, params):
    names = [*FIXED, *ASKING, *TOOLS]
    tools = [{"name": it, "description": it, "inputSchema": form()} for it in names]
    return types.ListToolsResult.model_validate({"tools": tools})


async def call_tool(ctx, params):
    if params.name in FIXED:
        return result(*FIXED[params.name])
    if params.name in ASKING:
        return needs(params, *ASKING[params.name]) or result(text("state-ok"))
    if params.name not in TOOLS:
        raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
    return await TOOLS[params.name](ctx, params)


RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Static text."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
    "test://template/123/data": {"mimeType": "text/plain", "text": "Data for ID: 123"},
}


async def list_resources(ctx, params):
    listed = [{"uri": it, "name": it, "description": it} for it in RESOURCES]
    return types.ListResourcesResult.model_validate({"resources": listed})


async def list_templates(ctx, params):
    listed = [{"uriTemplate": "test://template/{id}/data", "name": "template"}]
    return types.ListResourceTemplatesResult.model_validate(
        {"resourceTemplates": listed}
    )


async def read_resource(ctx, params):
    uri = str(params.uri)
    if uri not in RESOURCES:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": uri})
    contents = [{"uri": uri} | RESOURCES[uri]]
    return types.ReadResourceResult.model_validate({"contents": contents})


PROMPTS = {
    "test_simple_prompt": lambda given: [text("This is a simple prompt for testing.")],
    "test_prompt_with_arguments": lambda given: [text(f"Arguments: {given}")],
    "test_prompt_with_embedded_resource": lambda given: [
        embedded(given["resourceUri"], "Embedded."),
        text("Please process the embedded resource above."),
    ],
    "test_prompt_with_image": lambda given: [IMAGE, text("Please analyze it.")],
    "test_input_required_result_prompt": lambda given: [text("With your context.")],
}


async def list_prompts(ctx, params):
    listed = [{"name": it, "description": it} for it in PROMPTS]
    return types.ListPromptsResult.model_validate({"prompts": listed})


async def get_prompt(ctx, params):
    if params.name == "test_input_required_result_prompt" and (
        asked := needs(params, {"user_context": question("context")})
    ):
        return asked
    contents = PROMPTS[params.name](params.arguments)
    messages = [{"role": "user", "content": it} for it in contents]
    return types.GetPromptResult.model_validate({"messages": messages})


async def complete(ctx, params):
    return types.CompleteResult(completion=types.Completion(values=[]))


async def accept(ctx, params):
    return types.EmptyResult()


server = Server(
    "fixture",
    version="1.0.0",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_subscribe_resource=accept,
    on_unsubscribe_resource=accept,
    on_subscriptions_listen=ListenHandler(bus),
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_set_logging_level=accept,
)


async def serve_stdio():
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


if "--stdio" in sys.argv:
    anyio.run(serve_stdio)
else:
    app = server.streamable_http_app()
    uvicorn.run(app, port=int(os.environ["PORT"]), log_level="warning")
