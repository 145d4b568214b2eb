"""Kafka and RabbitMQ, as processes that listen on loopback."""

import os
import shutil
import socket
import sys
from pathlib import Path

from tests.support.ports import find_free_port
from tests.support.process import ServerProcess


def is_listening(port):
    try:
        socket.create_connection(("127.0.0.1", port), timeout=1).close()
    except OSError:
        return False
    return True


class Kafka(ServerProcess):
    """librdkafka's mock cluster, which speaks Kafka's protocol on loopback. It keeps about 5 MB per partition."""

    SCRIPT = """
import confluent_kafka, signal, sys
producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
[broker] = producer.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
signal.pause()
"""

    def __init__(self, directory):
        super().__init__([sys.executable, "-c", self.SCRIPT], directory / "kafka.log")

    def is_up(self):
        self.address = self.log_file.read_text().strip()
        return self.address.startswith("127.0.0.1:")


class Epmd(ServerProcess):
    """Erlang's name server. By default, Erlang starts one that listens on all interfaces and never exits."""

    def __init__(self, directory):
        self.port = find_free_port()
        super().__init__(["epmd", "-address", "127.0.0.1", "-port", self.port], directory / "epmd.log")

    def is_up(self):
        return is_listening(self.port)


def find_rabbitmq_server():
    """The start script of the first RabbitMQ on PATH, or None."""
    program = shutil.which("rabbitmq-server", path=f"{os.environ['PATH']}:/usr/lib/rabbitmq/bin")
    # Debian and conda-forge link this name to a wrapper, which would switch to the installation's user or directories.
    # The start script is in the wrapper's directory.
    return program and Path(program).resolve().with_name("rabbitmq-server")


class RabbitMQ(ServerProcess):
    PASSWORD = "rabbit-secret"

    def __init__(self, directory, epmd):
        self.port = find_free_port()
        self.url = f"amqp://tester:{self.PASSWORD}@127.0.0.1:{self.port}/"
        (directory / "plugins").write_text("[].")
        (directory / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\ndistribution.listener.interface = 127.0.0.1\n"
            f"default_user = tester\ndefault_pass = {self.PASSWORD}\n"
        )
        settings = {
            "NODENAME": "payrate@localhost",
            "DIST_PORT": find_free_port(),
            "CONF_ENV_FILE": directory / "none",
            "CONFIG_FILE": directory / "rabbitmq.conf",
            "ENABLED_PLUGINS_FILE": directory / "plugins",
            "MNESIA_BASE": directory / "data",
            "LOG_BASE": directory,
            "LOGS": "-",
            # Makes the script exec the server, so that signals reach the server.
            "ALLOW_INPUT": "true",
            "SERVER_ADDITIONAL_ERL_ARGS": "-noinput -start_epmd false +S 2 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        env = {f"RABBITMQ_{name}": str(value) for name, value in settings.items()}
        env |= {"HOME": str(directory), "ERL_EPMD_PORT": str(epmd.port), "ERL_EPMD_ADDRESS": "127.0.0.1"}
        program = find_rabbitmq_server()
        super().__init__(program and [program], directory / "rabbitmq.log", env, directory)

    def is_up(self):
        return is_listening(self.port)
