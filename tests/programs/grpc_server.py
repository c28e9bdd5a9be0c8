"""A gRPC service whose messages are plain bytes, so that it needs no generated code."""

from concurrent.futures import ThreadPoolExecutor

import grpc


def shout(request, context):
    context.set_trailing_metadata([("x-length", str(len(request)))])
    return request.upper()


def fail(_request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def chat(requests, _context):
    for request in requests:
        yield request.upper()


methods = {
    "Shout": grpc.unary_unary_rpc_method_handler(shout),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
    "Chat": grpc.stream_stream_rpc_method_handler(chat),
}
service = grpc.method_handlers_generic_handler("pkg.Service", methods)
server = grpc.server(ThreadPoolExecutor(), handlers=[service])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(f"http://127.0.0.1:{port}")
server.wait_for_termination()
