"""Authorization of every route with every credential, TLS, and the redaction of secrets."""

import json
import re
import socket
import ssl
import subprocess
from base64 import b64encode
from datetime import UTC, datetime
from http.client import HTTPSConnection

import pytest

from exporter.config.loader import ConfigError
from tests.support.commands import run_payrate
from tests.support.harness import load_config_text, make_event
from tests.support.http_client import send_request
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.routes import list_routes
from tests.support.servers import Alertmanager, Prometheus

ORDER_ID = "ORDER-77"
ROLES = ("send", "read", "operate", "approve")
ANYONE = None
# Duplicates the server's route table, so that the expected roles do not come from the code under test.
REQUIRED_ROLES = {
    "GET /": "read",
    "GET /channel": "read",
    "GET /incidents": "read",
    "GET /incident": "read",
    "GET /order": "read",
    "GET /report": "read",
    "GET /pipeline": "read",
    "GET /failover": "read",
    "GET /failovers": "read",
    "GET /api/v1/weights": ANYONE,
    "GET /api/v1/failovers": "read",
    "GET /api/v1/monitors/{monitor}": "read",
    "GET /static/{name}": ANYONE,
    "GET /metrics": ANYONE,
    "GET /runbooks/{name}": ANYONE,
    "GET /-/healthy": ANYONE,
    "GET /-/ready": ANYONE,
    "POST /failover": "approve",
    "POST /api/v1/failovers/{id}/{action}": "approve",
    "POST /-/reload": "operate",
    "POST /api/v1/alerts": "send",
    "POST /api/v1/chat": "send",
    "POST /api/v1/events": "send",
    "POST /api/v1/events/{source}": "send",
    "POST /api/v1/monitors/{monitor}": "send",
}
APPROVER_READ_ROUTES = {"GET /failover", "GET /failovers", "GET /api/v1/failovers"}
EXAMPLE_PATHS = {
    "/static/{name}": "/static/page.css",
    "/runbooks/{name}": "/runbooks/PaymentChannelDegraded.md",
    "/api/v1/failovers/{id}/{action}": "/api/v1/failovers/main/reject",
    "/api/v1/events/{source}": "/api/v1/events/shop",
    "/api/v1/monitors/{monitor}": "/api/v1/monitors/volume",
}
UNPROTECTED_CONFIG = {
    "channels": {"main": {"backups": ["standby"]}, "standby": {}},
    "sources": {"shop": {}},
    "monitors": {"volume": {"kind": "spike"}},
}
CREDENTIALS = {role: [f"{role}-canary-1", f"{role}-canary-2"] for role in ("send", "read", "operate")}
PROTECTED_CONFIG = UNPROTECTED_CONFIG | {
    "credentials": CREDENTIALS,
    "failover": {"approvers": {"night": "approve-canary-1"}},
}


def make_bearer_header(role):
    return {"Authorization": f"Bearer {role}-canary-1"}


def make_basic_header(user_and_password):
    return {"Authorization": f"Basic {b64encode(user_and_password.encode()).decode()}"}


def make_alert_notification():
    labels = {"alertname": "PaymentChannelDegraded", "channel": "main", "severity": "critical"}
    return {"alerts": [{"status": "firing", "labels": labels, "startsAt": datetime.now(UTC).isoformat()}]}


def create_incident(server):
    assert server.post_events(make_event(ORDER_ID, "fail", channel="main"), make_bearer_header("send")).status == 200
    [incident_id] = send_request(
        f"{server.url}/api/v1/alerts", make_alert_notification(), make_bearer_header("send")
    ).json()["incidents"]
    return incident_id


def request_route(server, route, headers, incident_id=""):
    method, path = route.split()
    body = b"action=reject&id=main&seen=stale&by=me" if path == "/failover" else b'{"by": "me"}'
    query = {"/order": f"id={ORDER_ID}", "/incident": f"id={incident_id}"}.get(path, "name=main&channel=main")
    return send_request(
        f"{server.url}{EXAMPLE_PATHS.get(path, path)}?{query}", body if method == "POST" else None, headers, method
    )


def probe_routes(server, headers, incident_id=""):
    """Returns the status of each route that rejects `headers`, and the routes whose response contains ORDER_ID."""
    responses = {route: request_route(server, route, headers, incident_id) for route in REQUIRED_ROLES}
    assert all(response.status < 500 for response in responses.values())
    routes_with_order = {route for route, response in responses.items() if ORDER_ID in response.text}
    return {
        route: response.status for route, response in responses.items() if response.status in (401, 403)
    }, routes_with_order


def test_every_route_has_a_required_role():
    assert {f"{route.method} {route.path}" for route in list_routes()} == set(REQUIRED_ROLES)


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_each_credential_authorizes_only_the_routes_of_its_role(start_payrate, host):
    server = start_payrate(PROTECTED_CONFIG, host=host)
    incident_id = create_incident(server)
    invalid_authorizations = [
        "",
        "Bearer ",
        "Basic !",
        "Bearer é",
        "Bearer send-canary-",
        "Bearer send-canary-11",
        "Bearer SEND-CANARY-1",
    ]
    cases = [
        *((None, {"Authorization": value}) for value in invalid_authorizations),
        (None, make_basic_header("send-canary-1:")),
        *((role, make_bearer_header(role)) for role in ROLES),
        ("send", make_basic_header("anybody:send-canary-2")),
        ("read", make_basic_header(":read-canary-2")),
    ]
    for role, headers in cases:
        rejections, routes_with_order = probe_routes(server, headers, incident_id)
        allowed_routes = {route for route, required_role in REQUIRED_ROLES.items() if required_role in (ANYONE, role)}
        allowed_routes |= APPROVER_READ_ROUTES if role == "approve" else set()
        assert rejections == dict.fromkeys(REQUIRED_ROLES.keys() - allowed_routes, 401), headers
        assert routes_with_order == ({"GET /order", "GET /incident"} if role == "read" else set()), headers

    cross_site_headers = [{"Origin": "http://shop.example"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}]
    cross_site_headers += [{"Sec-Fetch-Site": site} for site in ("cross-site", "same-site")]
    dns_rebinding_headers = [
        {"Host": name, "Origin": f"http://{name}", "Sec-Fetch-Site": "same-origin"}
        for name in (f"shop.example:{server.port}", "127.0.0.1.shop.example", "localhost.shop.example")
    ]
    for headers in cross_site_headers + (dns_rebinding_headers if host == "127.0.0.1" else []):
        statuses = {
            route: request_route(server, route, headers | make_bearer_header(role)).status
            for route, role in REQUIRED_ROLES.items()
        }
        assert statuses == dict.fromkeys(REQUIRED_ROLES, 403), headers
    # Cross-site navigation is allowed, but a cross-site form submission is not.
    navigation_headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    forbidden_routes = {
        route
        for route, role in REQUIRED_ROLES.items()
        if request_route(server, route, navigation_headers | make_bearer_header(role)).status == 403
    }
    assert forbidden_routes == {route for route in REQUIRED_ROLES if route.startswith("POST")}


def test_without_credentials_only_loopback_is_authorized(start_payrate):
    loopback_server = start_payrate(UNPROTECTED_CONFIG)
    public_server = start_payrate(UNPROTECTED_CONFIG, host="0.0.0.0")
    incident_id = create_incident(loopback_server)
    assert probe_routes(loopback_server, {}, incident_id) == ({}, {"GET /order", "GET /incident"})
    assert probe_routes(loopback_server, {"Host": "shop.example"}, incident_id) == (
        dict.fromkeys(REQUIRED_ROLES, 403),
        set(),
    )
    for headers in ({}, make_bearer_header("send"), {"Host": "shop.example"}, {"X-Forwarded-For": "127.0.0.1"}):
        assert probe_routes(public_server, headers, incident_id) == (
            {route: 403 for route, role in REQUIRED_ROLES.items() if role},
            set(),
        )
    assert "credentials.send" in public_server.post_events(b"{}").json()["error"]


@pytest.mark.parametrize(
    "failover", [{}, PROTECTED_CONFIG["failover"], {"proxy": {"header": "X-User", "from": "192.0.2.0/28"}}], ids=str
)
def test_an_authorization_error_reveals_no_failover_data(start_payrate, failover):
    """This includes the response to a form, which is the failover page for an authorized caller."""
    server = start_payrate(UNPROTECTED_CONFIG | {"credentials": {"read": CREDENTIALS["read"]}, "failover": failover})
    create_incident(server)
    assert "standby" in request_route(server, "GET /failover", make_bearer_header("read")).text
    for route in [route for route in REQUIRED_ROLES if "failover" in route]:
        for headers in ({}, {"Accept": "text/html"}, {"X-User": "night"}):
            response = request_route(server, route, headers)
            assert (response.status in (401, 403), "standby" in response.text) == (True, False), route


def test_a_proxy_user_is_authorized_for_the_failover_pages_only(start_payrate):
    server = start_payrate(PROTECTED_CONFIG | {"failover": {"proxy": {"header": "X-User", "from": "127.0.0.1/32"}}})
    rejections, _ = probe_routes(server, {"X-User": "night"})
    assert {
        route for route, role in REQUIRED_ROLES.items() if role == "read"
    } - rejections.keys() == APPROVER_READ_ROUTES


def test_errors_are_html_for_pages_and_json_for_the_api(start_payrate):
    server = start_payrate(PROTECTED_CONFIG)
    page = request_route(server, "GET /", {"Accept": "text/html"})
    api_response = request_route(server, "POST /api/v1/events", {"Accept": "text/html"})
    assert (page.status, page.headers.get_content_type(), "credentials.read" in page.text) == (401, "text/html", True)
    assert page.headers["WWW-Authenticate"].startswith("Basic")
    assert api_response.json() == {"error": "this needs one of credentials.send"}


@pytest.mark.parametrize("approvers", [{}, PROTECTED_CONFIG["failover"]])
def test_a_sender_cannot_decide_on_a_failover(start_payrate, exit_stack, approvers):
    router = exit_stack.enter_context(MockHttpServer())
    failover = approvers | {"push": {"url": router.url + "/{channel}/{weight}"}}
    server = start_payrate(PROTECTED_CONFIG | {"failover": failover}, flags=["--role=ingest"])
    server.post_events(
        [make_event(index, "success", channel="standby") for index in range(500)], make_bearer_header("send")
    )
    create_incident(server)
    override_body = {"by": "me", "override": True, "reason": "forced", "backup": "standby"}
    for headers in (make_bearer_header("send"), make_basic_header("night:send-canary-1"), {}):
        for action in ("approve", "drain", "restore", "propose", "reject"):
            response = send_request(f"{server.url}/api/v1/failovers/main/{action}", override_body, headers)
            assert response.status in (401, 403)
    assert (send_request(f"{server.url}/api/v1/weights").json()["weights"]["main"], router.requests) == (100, [])


def test_an_approver_credential_must_be_unique(tmp_path):
    with pytest.raises(ConfigError, match=r"failover\.approvers\.night: this is under `credentials` too"):
        load_config_text("credentials: {send: one-secret}\nfailover: {approvers: {night: one-secret}}", tmp_path)


def test_no_secret_appears_in_logs_metrics_pages_or_responses(start_payrate, redis, exit_stack):
    """Each secret contains `canary`. The services that receive them fail, and echo the request in their responses."""
    echo_server = exit_stack.enter_context(
        MockHttpServer(lambda request: (500, {"errmsg": f"{request.path} {request.headers}"}))
    )
    unreachable_socket = exit_stack.enter_context(socket.socket())
    unreachable_socket.bind(("127.0.0.1", 0))
    unreachable_address = f"127.0.0.1:{unreachable_socket.getsockname()[1]}"
    redis.client.execute_command("ACL", "SETUSER", "quiet", "on", ">redis-canary", "~*", "&*", "+@all")
    exit_stack.callback(redis.client.acl_deluser, "quiet")

    def make_request_config(path):
        return {"url": f"{echo_server.url}/{path}?key=canary", "headers": {"X-Key": "header-canary"}}

    sasl_settings = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "PLAIN", "sasl.username": "u"}
    config = PROTECTED_CONFIG | {
        "owners": {
            "o": {
                "webhook_configs": [{"url": f"http://{unreachable_address}/canary"}],
                "dingtalk": {"url": f"{echo_server.url}/robot?access_token=canary", "secret": "SEC-canary"},
                "feishu": {"url": f"http://u:canary@{unreachable_address}/hook/canary", "secret": "sign-canary"},
            }
        },
        "sources": {
            "shop": {},
            "rabbit": {
                "rabbitmq": {"url": f"amqp://u:rabbit-canary@{unreachable_address}/", "queue": "q", "dedicated": True}
            },
            "kafka": {
                "kafka": {
                    "brokers": unreachable_address,
                    "topics": "t",
                    "settings": sasl_settings | {"sasl.password": "kafka-canary"},
                }
            },
        },
        "order_lookup": make_request_config("order/{order_id}") | {"when": "always"},
        "failover": PROTECTED_CONFIG["failover"]
        | {"push": make_request_config("push/{channel}/{weight}"), "ticket": make_request_config("ticket")},
        "stack": {"alertmanager_global": {"smtp_auth_password": "smtp-canary"}},
    }
    server = start_payrate(config, redis.url.replace("//", "//quiet:redis-canary@"), flags=["--log.level=debug"])
    incident_id = create_incident(server)
    responses = []
    for vendor in ("dingtalk", "feishu"):
        responses.append(
            send_request(
                f"{server.url}/api/v1/chat?robot=o/{vendor}", make_alert_notification(), make_bearer_header("send")
            )
        )
    override_body = {"override": True, "reason": "a test", "backup": "standby"}
    responses.append(
        send_request(f"{server.url}/api/v1/failovers/main/approve", override_body, make_bearer_header("approve"))
    )
    assert [response.status for response in responses] == [503, 503, 202], responses
    wait_until(
        lambda: {"order", "push", "robot"} <= {re.search(r"\w+", request.path)[0] for request in echo_server.requests}
    )
    wait_until(lambda: "rabbit" in server.log_file.read_text() and "kafka" in server.log_file.read_text())

    def request_all_routes():
        for route, role in REQUIRED_ROLES.items():
            responses.extend(
                request_route(server, route, headers, incident_id)
                for headers in (make_bearer_header(role), make_bearer_header("wrong"))
            )

    request_all_routes()
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nAuthorization: Bearer send-canary-1\x00\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    for invalid_config in (
        "credentials: {send: 'x-canary' y}",
        "credentials: {send: canary}",
        "order_lookup: {url: 'htp://u:canary@h'}",
    ):
        server.write_config(invalid_config)
        responses.append(send_request(f"{server.url}/-/reload", b"", make_bearer_header("operate")))
        assert responses[-1].status == 400
    redis.client.acl_deluser("quiet")
    request_all_routes()
    server.stop()
    texts = [server.log_file.read_text(), *(f"{response.headers}{response.text}" for response in responses)]
    assert [line for text in texts for line in text.splitlines() if "canary" in line] == []


def create_key_pair(directory, name):
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:payrate.test", "-days", "2"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", directory / f"{name}.key"]
    command = ["openssl", "req", "-x509", *key, *subject, "-out", directory / f"{name}.crt"]
    subprocess.run(command, check=True, capture_output=True)
    return {"cert_file": f"{name}.crt", "key_file": f"{name}.key"}


def send_https_request(server, path, ca_file, method="GET"):
    context = ssl.create_default_context(cafile=ca_file)
    context.check_hostname = False
    connection = HTTPSConnection("127.0.0.1", server.port, context=context, timeout=60)
    try:
        connection.request(method, path, headers=make_bearer_header("read"))
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@pytest.fixture
def start_tls_payrate(start_payrate, tmp_path, monkeypatch):
    certificate_file = tmp_path / "first.crt"
    monkeypatch.setattr(
        "tests.support.servers.Payrate.is_up",
        lambda server: send_https_request(server, "/-/healthy", certificate_file)[0] == 200,
    )
    return start_payrate


def test_a_reload_replaces_the_certificate_unless_the_key_pair_is_invalid(start_tls_payrate, tmp_path):
    first_pair = create_key_pair(tmp_path, "first")
    second_pair = create_key_pair(tmp_path, "second")
    server = start_tls_payrate({"tls": first_pair}, flags=["--role=ingest"])
    with pytest.raises(OSError):
        send_request(f"{server.url}/-/healthy")

    def reload_config(config):
        server.write_config(config)
        return send_https_request(server, "/-/reload", tmp_path / "first.crt", "POST")

    tls_by_error_message = {
        "is not the key of the certificate": first_pair | {"key_file": "second.key"},
        "tls.key_file: No such file": first_pair | {"key_file": "missing"},
        "must hold a PEM certificate": first_pair | {"cert_file": "first.key"},
        "needs a restart": None,
    }
    for message, tls in tls_by_error_message.items():
        status, text = reload_config({"tls": tls})
        assert (status, message in json.loads(text)["error"]) == (400, True), text
    assert reload_config({"tls": second_pair})[0] == 200
    assert send_https_request(server, "/-/ready", tmp_path / "second.crt")[0] == 200
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as idle_connection:
        assert idle_connection.recv(1) == b""
    assert "Traceback" not in server.log_file.read_text()

    server.write_config({"tls": first_pair | {"key_file": "second.key"}})
    result = server.run_command("serve", f"--web.listen-address=127.0.0.1:{find_free_port()}")
    assert result.stderr == "payrate: tls.key_file is not the key of the certificate in tls.cert_file\n"


def test_prometheus_and_alertmanager_connect_over_tls(start_tls_payrate, tmp_path, exit_stack):
    port = find_free_port()
    alertmanager_port = find_free_port()
    output_directory = tmp_path / "out"
    tls = create_key_pair(tmp_path, "first") | {"ca_file": str(tmp_path / "first.crt"), "server_name": "payrate.test"}
    addresses = {"exporters": f"127.0.0.1:{port}", "alertmanagers": f"127.0.0.1:{alertmanager_port}"}
    server = start_tls_payrate({"tls": tls, "credentials": CREDENTIALS, "stack": addresses}, port=port)
    assert run_payrate("generate", "--out", output_directory, server.flags[0]).returncode == 0
    prometheus = exit_stack.enter_context(Prometheus(output_directory))
    alertmanager = exit_stack.enter_context(Alertmanager(output_directory, alertmanager_port))
    send_request(
        f"{alertmanager.url}/api/v2/alerts", make_alert_notification()["alerts"], {"Content-Type": "application/json"}
    )
    wait_until(
        lambda: "incident?id=" in send_https_request(server, "/incidents", tls["ca_file"])[1], interval_seconds=0.5
    )
    wait_until(lambda: prometheus.run_query("payrate_redis_up == 1"), timeout_seconds=60, interval_seconds=0.5)
    rules = "".join(file.read_text() for file in (output_directory / "rules").iterdir())
    assert "https://127.0.0.1:9810/" in rules and "http://127.0.0.1:9810" not in rules
