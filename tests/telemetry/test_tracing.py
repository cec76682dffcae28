import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ctrlpy.api.core_v1 import Secret
from tests.widgets import named

PROGRAM = """
import atexit, sys
import ctrlpy
from ctrlpy.api.core_v1 import Secret

class Copier(ctrlpy.Reconciler[Secret]):
    async def reconcile(self, secret):
        self.log.info("copying")
        secret.data["copy"] = secret.data["pw"]

atexit.register(lambda: print("loaded:", "opentelemetry" in sys.modules))
ctrlpy.main(Copier())
"""


def run(sandbox, namespace, **variables):
    flags = [f"--kubeconfig={sandbox.kubeconfig}", f"--namespace={namespace}", "--log-format=json"]
    command = [sys.executable, "-c", PROGRAM, "--once", *flags]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


async def test_each_pass_and_request_has_a_span_whose_trace_id_is_in_the_log(
    sandbox, client, namespace
):
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    await client.create(named(Secret, "s", namespace, data={"pw": b"hunter2"}))
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            endpoint = f"http://127.0.0.1:{server.server_port}"
            result = run(sandbox, namespace, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
        finally:
            server.shutdown()
    batches = [ExportTraceServiceRequest.FromString(body).resource_spans[0] for body in bodies]
    spans = {span.name: span for batch in batches for span in batch.scope_spans[0].spans}
    assert spans["PATCH"].parent_span_id == spans["reconcile copier"].span_id
    lines = map(json.loads, result.stderr.splitlines())
    (line,) = (line for line in lines if line["event"] == "copying")
    assert line["trace_id"] == spans["reconcile copier"].trace_id.hex()
    assert not any(b"hunter2" in body or b"aHVudGVy" in body for body in bodies)


def test_nothing_of_opentelemetry_is_loaded_when_it_is_off(sandbox, namespace):
    assert "loaded: False" in run(sandbox, namespace).stdout
