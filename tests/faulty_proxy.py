"""A loopback proxy that spoils some of the requests to an S3 server."""

import http.client
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

FAULTS = ("500 before", "500 after", "cut before", "cut after", "stall before", "stall after")
"""Each falls before the server gets the request, or after it has done what was asked."""
_ERRORS = {403: "AccessDenied", 409: "ConditionalRequestConflict", 500: "InternalError", 501: "NotImplemented"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        if len(body) < size:  # Its sender was killed.
            return self.hang_up()
        fault = self.server.choose(self.command, self.path) or ""
        self.server.counts[fault or "passed"] += 1
        what, _, when = fault.partition(" ")
        if when != "before":
            status, headers, content = self.forward(body, keep_conditions=fault != "unconditional")
        if what.isdigit():
            content = f"<Error><Code>{_ERRORS[int(what)]}</Code><Message>On purpose.</Message></Error>".encode()
            return self.answer(int(what), [("Content-Length", len(content))], content)
        if what == "stall":
            time.sleep(self.server.stall_seconds)
        if fault == "cut after" and content:
            self.answer(status, headers, content[: len(content) // 2])
        return self.hang_up() if when else self.answer(status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def forward(self, body, keep_conditions):
        headers = dict(self.headers)
        if not keep_conditions and headers.pop("If-None-Match", None):
            headers = _signed_again(self.command, self.path, headers, body)
        with closing(http.client.HTTPConnection(self.server.target)) as connection:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            content = response.read()
        kept = [pair for pair in response.getheaders() if pair[0].lower() not in ("transfer-encoding", "connection")]
        if response.getheader("Content-Length") is None:
            kept.append(("Content-Length", len(content)))
        return response.status, kept, content

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def hang_up(self):
        self.close_connection = True

    def log_message(self, *arguments):
        pass


def _signed_again(method, path, headers, body):
    """The signature covers the condition, so a request without it needs a new one."""
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    request = AWSRequest(method, f"http://{headers['Host']}{path}", {"Host": headers["Host"]}, body)
    S3SigV4Auth(Credentials("dummy", "dummy-secret"), "s3", "us-east-1").add_auth(request)
    return dict(request.headers)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A client that has given up, or was killed, is no news."""


@contextmanager
def faulty_proxy(target, choose, *, stall_seconds=0.0):
    """Give the proxy's URL, and a count of its faults.

    ``choose(method, path)`` gives ``None``, one of ``FAULTS``, another status such as "403 before", or "unconditional",
    which acts like a server that ignores If-None-Match.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.target, server.choose, server.stall_seconds = urlsplit(target).netloc, choose, stall_seconds
        server.counts = Counter()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.counts
        finally:
            server.shutdown()
