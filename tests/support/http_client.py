"""An HTTP client that ignores proxy settings, and returns error responses instead of raising them."""

import json
import urllib.error
import urllib.request
from email.message import Message
from typing import NamedTuple

REQUEST_TIMEOUT_SECONDS = 60


class HttpResponse(NamedTuple):
    status: int
    headers: Message
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


def encode_body(body):
    """Returns None and bytes unchanged, and any other value as JSON."""
    if body is None or isinstance(body, bytes):
        return body
    return json.dumps(body).encode()


def send_request(url, body=None, headers=None, method=None):
    """The default `method` is POST with a `body`, and GET without one."""
    request = urllib.request.Request(url, encode_body(body), headers or {}, method=method)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(request, timeout=REQUEST_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return HttpResponse(response.status, response.headers, response.read())
