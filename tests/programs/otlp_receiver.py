"""An OTLP receiver on the official definitions. It prints a JSON line for each item."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.logs.v1 import (
    logs_service_pb2,
    logs_service_pb2_grpc,
)
from opentelemetry.proto.collector.metrics.v1 import (
    metrics_service_pb2,
    metrics_service_pb2_grpc,
)
from opentelemetry.proto.collector.trace.v1 import (
    trace_service_pb2,
    trace_service_pb2_grpc,
)


def show(**item):
    # One write, so that the lines of two threads stay apart.
    sys.stdout.write(json.dumps(item) + "\n")


class Traces(trace_service_pb2_grpc.TraceServiceServicer):
    def Export(self, request, _context):
        for node in request.resource_spans:
            for span in (it for scope in node.scope_spans for it in scope.spans):
                show(
                    span=span.name,
                    trace=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                )
        return trace_service_pb2.ExportTraceServiceResponse()


class Metrics(metrics_service_pb2_grpc.MetricsServiceServicer):
    def Export(self, request, _context):
        for node in request.resource_metrics:
            for metric in (it for scope in node.scope_metrics for it in scope.metrics):
                show(metric=metric.name)
        return metrics_service_pb2.ExportMetricsServiceResponse()


class Logs(logs_service_pb2_grpc.LogsServiceServicer):
    def Export(self, request, _context):
        for node in request.resource_logs:
            for line in (it for scope in node.scope_logs for it in scope.log_records):
                show(log=line.body.string_value)
        return logs_service_pb2.ExportLogsServiceResponse()


ROUTES = {
    "/v1/traces": (Traces(), trace_service_pb2.ExportTraceServiceRequest),
    "/v1/metrics": (Metrics(), metrics_service_pb2.ExportMetricsServiceRequest),
    "/v1/logs": (Logs(), logs_service_pb2.ExportLogsServiceRequest),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        assert self.headers["Content-Type"] == "application/x-protobuf"
        service, message = ROUTES[self.path]
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = service.Export(message.FromString(body), None).SerializeToString()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


if sys.argv[1] == "grpc":
    server = grpc.server(ThreadPoolExecutor())
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Traces(), server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(Metrics(), server)
    logs_service_pb2_grpc.add_LogsServiceServicer_to_server(Logs(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"http://127.0.0.1:{port}")
    server.wait_for_termination()
else:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}")
    server.serve_forever()
