"""An S3 server on loopback, with dummy credentials. No test ever reaches AWS, or reads the machine's own account."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import pytest

from tests.helpers import until


def pointed_at(port):
    """The environment, for this process and its children."""
    others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    own = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    return mock.patch.dict(os.environ, others | own, clear=True)


@contextmanager
def bucket():
    """Yields the URL of an empty one."""
    s3fs, _ = pytest.importorskip("s3fs"), pytest.importorskip("moto")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with pointed_at(port), subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: server.poll() is not None or listens(port))
            assert server.poll() is None, f"{' '.join(words)} has ended"
            s3fs.S3FileSystem(skip_instance_cache=True).mkdir("runs")
            yield "s3://runs"
        finally:
            server.kill()


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
