"""An HTTP server on loopback that stands for a service that payrate or Alertmanager calls."""

import json
import threading
import time
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

SHUTDOWN_POLL_SECONDS = 0.02


class RecordedRequest(NamedTuple):
    method: str
    path: str
    headers: Message
    body: bytes
    time: float

    def json(self):
        return json.loads(self.body)


class MockHttpServer:
    """Records its requests. `handle_request(request)` returns a status and a JSON value, and a test may replace it."""

    def __init__(self, handle_request=lambda request: (200, {})):
        self.requests = []
        self.handle_request = handle_request
        mock_server = self

        # Each server has a class of its own, so that a test can patch it.
        class RequestHandler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = RecordedRequest(self.command, self.path, self.headers, body, time.time())
                mock_server.requests.append(request)
                status, value = mock_server.handle_request(request)
                response_body = json.dumps(value).encode()
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(response_body)))
                    self.end_headers()
                    self.wfile.write(response_body)

            def do_POST(self):
                self.do_GET()

            def do_PUT(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def get_alerts(self, path, alert_name):
        """Returns the alerts named `alert_name` in the webhooks that were posted to `path`."""
        alerts = [alert for request in self.requests if request.path == path for alert in request.json()["alerts"]]
        return [alert for alert in alerts if alert["labels"]["alertname"] == alert_name]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
