"""One local HTTP server that stands for every service that payrate calls."""

import threading
from urllib.parse import urlsplit

from tests.support.mock_http import MockHttpServer
from tests.support.released import CAPTURE_TIME

OWNERS = ["wallets", "cards"]


class MockServices(MockHttpServer):
    def __init__(self):
        # By path, such as /router/pushing. Any other path answers 200.
        self.status_by_path = {}
        # Requests to these paths get no response before the server stops.
        self.blocked_paths = set()
        self._stopping = threading.Event()
        super().__init__(self._create_response)
        self.address = self.url.removeprefix("http://")

    def get_requests(self, path):
        return [request for request in self.requests if urlsplit(request.path).path == path]

    def _create_response(self, request):
        path = urlsplit(request.path).path
        if path in self.blocked_paths:
            self._stopping.wait()
        if path in self.status_by_path:
            return self.status_by_path[path], {}
        if path.startswith("/orders/"):
            return 200, {"data": {"state": "PAID", "finished_at": CAPTURE_TIME - 30}}
        if path == "/api/v2/receivers":
            return 200, [{"name": name} for name in ["payrate", *OWNERS]]
        if path == "/api/v2/alerts" and request.method == "GET":
            return 200, [{"receivers": [{"name": "wallets"}], "status": {"state": "active"}}]
        return 200, {"errcode": 0}

    def __exit__(self, *exception):
        self._stopping.set()
        super().__exit__(*exception)
