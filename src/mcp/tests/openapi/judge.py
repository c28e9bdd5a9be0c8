"""Judges the tools made from one OpenAPI document, with jsonschema and openapi-core.

It reads the tools from standard input and checks each schema. It then makes arguments from each
input schema alone, asks for their request, and checks that against the document.
"""

import base64
import json
import random
import re
import sys
import warnings
from io import BytesIO
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import yaml
from jsonschema import Draft202012Validator
from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator
from openapi_core.templating.paths.datatypes import PathOperationServer
from openapi_core.testing import MockRequest
from rstr.xeger import Xeger
from werkzeug.datastructures import ImmutableMultiDict
from werkzeug.formparser import MultiPartParser

METHODS = {"get", "put", "post", "delete", "options", "head", "patch", "trace"}
FORMATS = {
    "byte": "AP+A",
    "date": "2024-02-29",
    "date-time": "2024-02-29T12:00:00Z",
    "email": "a@example.com",
    "uri": "https://example.com/a?b=c",
    "uuid": "3fa85f64-5717-4562-b3fc-2c963f66afa6",
}
# The chance that an optional property is given.
ROUNDS = [0, 1, 0.5, 0.5]
MAX_DEPTH = 6
TRIES = 40
chance = random.Random(1)


def merged(first, second):
    both = first | second
    both["required"] = first.get("required", []) + second.get("required", [])
    both["properties"] = dict(first.get("properties", {}))
    for name, schema in second.get("properties", {}).items():
        both["properties"][name] = {"allOf": [both["properties"].get(name, {}), schema]}
    return both


def generate(schema, root, fullness, depth=0):
    """A value that probably fits."""
    schema = dict(schema) if isinstance(schema, dict) else {}
    parts = schema.pop("allOf", [])[:]
    if "$ref" in schema:
        parts.append(root["$defs"][schema.pop("$ref").split("/")[-1]])
    parts += [
        chance.choice(schema.pop(it)) for it in ("oneOf", "anyOf") if it in schema
    ]
    if parts:
        schema = merged(parts[0], schema) | {
            "allOf": parts[0].get("allOf", []) + parts[1:]
        }
        return generate(schema, root, fullness, depth)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        # openapi-core refuses the null of a nullable enumeration.
        return chance.choice([it for it in schema["enum"] if it is not None] or [None])
    is_object = schema.get("properties") or schema.get("required")
    kind = schema.get("type", "object" if is_object else "string")
    kind = chance.choice(kind) if isinstance(kind, list) else kind
    wants_more = depth < MAX_DEPTH and chance.random() < fullness

    def below(inner):
        return generate(inner, root, fullness, depth + 1)

    if kind == "object":
        properties = schema.get("properties", {})
        others = schema.get("additionalProperties")
        names = [
            it for it in properties if depth < MAX_DEPTH and chance.random() < fullness
        ]
        names += schema.get("required", [])
        if not names and schema.get("minProperties"):
            names = list(properties)[:1] or ["key"]
        if not properties and others is not False and wants_more:
            names.append("key")
        return {it: below(properties.get(it, others)) for it in dict.fromkeys(names)}
    if kind == "array":
        count = max(schema.get("minItems", 0), 1 if depth < 2 else 0, 2 * wants_more)
        count = (
            1
            if schema.get("uniqueItems")
            else min(count, schema.get("maxItems", count))
        )
        items = schema.get("prefixItems") or [schema.get("items")] * count
        return [below(it) for it in items]
    if kind in ("integer", "number"):
        low = schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
        high = schema.get("maximum", schema.get("exclusiveMaximum", low + 100) - 1)
        value = min(max(low, chance.randint(0, 50)), high)
        return int(value) if kind == "integer" else value
    if kind == "string":
        if "pattern" in schema:
            return Xeger(chance).xeger(schema["pattern"])
        text = chance.choice(["word", "a&b?c#d%e+f", "x/y"]).ljust(
            schema.get("minLength", 0), "x"
        )
        return FORMATS.get(schema.get("format"), text[: schema.get("maxLength")])
    return {"boolean": chance.random() < 0.5, "null": None}[kind]


def lifted(operation, consumes):
    """An operation of Swagger 2 as one of OpenAPI 3, which is all that openapi-core reads."""
    parameters, form, body = (
        [],
        {"type": "object", "properties": {}, "required": []},
        None,
    )
    for it in operation.get("parameters", []):
        schema = {k: v for k, v in it.items() if k not in ("name", "in", "required")}
        if it["in"] == "body":
            body = it["schema"], it.get("required", False)
        elif it["in"] == "formData":
            is_file = it["type"] == "file"
            form["properties"][it["name"]] = (
                {"type": "string", "format": "binary"} if is_file else schema
            )
            form["required"] += [it["name"]] * it.get("required", False)
            body = form, bool(form["required"])
        else:
            explode = it.get("collectionFormat") == "multi"
            parameters.append(it | {"schema": schema, "explode": explode})
    if body is None:
        return {"parameters": parameters}
    types = operation.get("consumes", consumes)
    content = {it: {"schema": body[0]} for it in types}
    return {
        "parameters": parameters,
        "requestBody": {"content": content, "required": body[1]},
    }


def normalized(value, name=None):
    """The document with the same meaning, in the forms that openapi-core can read."""
    if isinstance(value, list):
        return [normalized(it, name) for it in value]
    if not isinstance(value, dict):
        return value
    if "$recursiveRef" in value:
        return {"$ref": f"#/components/schemas/{name}"}
    value = {
        key: normalized(
            it, key if isinstance(it, dict) and "$recursiveAnchor" in it else name
        )
        for key, it in value.items()
        # Mappings name schemas that are not there. The union itself is still checked.
        if not (key == "discriminator" and "propertyName" in it)
    }
    if value.get("style") == "deepObject":
        value["explode"] = True
    if value.get("in") in ("query", "header"):
        members = value.get("schema", {}).get("anyOf", [])
        if members[1:] == [{"type": "null"}]:
            value["schema"] = members[0]
    if "encoding" in value and "schema" in value:
        for key, field in value["schema"].get("properties", {}).items():
            encoding = value["encoding"].get(key, {})
            # The specification defines `deepObject` for objects alone.
            if encoding.get("style") == "deepObject" and field["type"] != "object":
                encoding["style"] = "form"
    return value


class Parts(ImmutableMultiDict):
    """Keeps openapi-core from taking an absent list for an empty one."""

    def getlist(self, key):
        if key not in self:
            raise KeyError(key)
        return super().getlist(key)


def parts(body, boundary):
    """A multipart body, parsed by Werkzeug, with every part as text."""
    fields, files = MultiPartParser().parse(BytesIO(body), boundary.encode(), len(body))
    texts = [
        (name, it.read().decode("latin-1")) for name, it in files.items(multi=True)
    ]
    return Parts([*fields.items(multi=True), *texts])


def untyped(part, **_):
    """A part as the value that it spells, since openapi-core casts none."""
    try:
        return json.loads(part) if part.isascii() else part
    except ValueError:
        return part


def located(pairs, parameters, place):
    """Pairs as openapi-core wants them: it expects two styles in a shape of its own."""
    for it in parameters:
        if it.get("in") != place:
            continue
        name, schema, style = it["name"], it.get("schema", {}), it.get("style", "form")
        if style == "spaceDelimited":
            pairs = [(k, v.replace(" ", "%20") if k == name else v) for k, v in pairs]
        if (
            style == "form"
            and it.get("explode", True)
            and schema.get("type") == "object"
        ):
            members = [(k, v) for k, v in pairs if k in schema.get("properties", {})]
            if members:
                pairs = [
                    *pairs,
                    (name, "&".join(f"{k}={v.replace('&', '')}" for k, v in members)),
                ]
    return pairs


def faults(document, path, method, sent):
    """What openapi-core finds wrong with a request for one operation."""
    template, _, fixed = path.split("#")[0].partition("?")
    target, _, query = sent["target"].partition("?")
    names = re.findall(r"{(.*?)}", template)
    pattern = "([^/]+)".join(map(re.escape, re.split(r"{.*?}", template)))
    match = re.fullmatch(pattern, target)
    if not match or not query.startswith(fixed):
        return [f"{sent['target']} is not {path}"]
    values = {
        key: unquote(value)
        for name, value in zip(names, match.groups(), strict=True)
        for key in (name, f";{name}", f";{name}*", f".{name}", f".{name}*")
    }

    item = document["paths"][path]
    operation = item[method]
    if "swagger" in document:
        operation = lifted(operation, document.get("consumes", ["application/json"]))
    declared = item.get("parameters", []) + operation.get("parameters", [])
    # No request can carry a path parameter that the path has no place for.
    declared = [it for it in declared if it.get("in") != "path" or it["name"] in names]
    operation = operation | {"parameters": declared, "security": []}
    spec = SchemaPath.from_dict(document | {"operation": operation, "item": {}})

    class ThisOperation:
        def __init__(self, *_, **__):
            pass

        def find(self, *_):
            return PathOperationServer(
                spec / "item", spec / "operation", None, Found, None
            )

    class Found:
        variables = values

    headers = dict(sent["headers"])
    cookies = [it.split("=", 1) for it in headers.get("cookie", "").split("; ") if it]
    request = MockRequest(
        "http://127.0.0.1",
        method,
        target,
        view_args=values,
        args=located(parse_qsl(query, keep_blank_values=True), declared, "query"),
        cookies=located([(k, unquote(v)) for k, v in cookies], declared, "cookie"),
        headers=headers,
        data=base64.b64decode(sent["body"]),
        content_type=headers.get("content-type", ""),
    )
    is_31 = document.get("openapi", "").startswith("3.1")
    validator = (V31RequestValidator if is_31 else V30RequestValidator)(
        spec,
        path_finder_cls=ThisOperation,
        extra_format_validators={"binary": lambda _: True},
        extra_media_type_deserializers={
            "multipart/form-data": parts,
            "application/octet-stream": untyped,
            "application/sdp": untyped,
            "text/plain": untyped,
        },
    )
    return [str(it.__cause__ or it)[-500:] for it in validator.iter_errors(request)]


def ask(name, arguments):
    print(json.dumps([name, arguments]), flush=True)
    return json.loads(sys.stdin.readline())


def main():
    warnings.simplefilter("ignore", DeprecationWarning)
    source = Path(sys.argv[1])
    text = source.read_text("utf-8-sig")
    document = (
        json.loads(text)
        if source.suffix == ".json"
        else yaml.load(text, yaml.CSafeLoader)
    )
    document = normalized(document)
    entries = json.loads(sys.stdin.readline())
    operations = [
        (p, m) for p, item in document["paths"].items() for m in item if m in METHODS
    ]
    assert [(it["path"], it["method"].lower()) for it in entries] == operations

    accepted, failures, seen = 0, [], set()
    for entry, (path, method) in zip(entries, operations, strict=True):
        name, schema = entry["tool"]["name"], entry["tool"]["inputSchema"]
        for it in (schema, entry["tool"].get("outputSchema", {})):
            if (key := json.dumps(it)) not in seen:
                seen.add(key)
                Draft202012Validator.check_schema(it)
        validator = Draft202012Validator(schema)
        for fullness in ROUNDS:
            # Later tries are sparser, and so likelier to fit.
            tries = (
                generate(schema, schema, fullness * 0.9**it) for it in range(TRIES)
            )
            arguments = next(filter(validator.is_valid, tries), None)
            if arguments is None:
                failures.append(f"{name}: no arguments fit")
                continue
            sent = ask(name, arguments)
            found = (
                [sent["error"]]
                if "error" in sent
                else faults(document, path, method, sent)
            )
            failures += [
                f"{name}: {it}\n    {json.dumps(arguments)[:300]}" for it in found
            ]
            accepted += not found
    summary = f"{source.name}: {len(entries)} tools, {accepted} requests accepted"
    print(*failures, summary, sep="\n", file=sys.stderr)
    sys.exit(bool(failures))


main()
