import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from weightsmith.base.errors import UserError
from weightsmith.release.publish.destinations import destination


class Unsteady(BaseHTTPRequestHandler):
    """Answers each upload with the server's next status."""

    def do_HEAD(self):
        self.reply(404)

    def do_POST(self):
        self.reply(202)

    def do_PUT(self):
        content, status = self.rfile.read(int(self.headers["Content-Length"])), next(self.server.statuses, 201)
        if status == 201:
            self.server.stored.append(content)
        self.reply(status)

    def reply(self, status):
        self.send_response(status)
        for name, value in {"Location": "/v2/a/b/blobs/uploads/1", "Retry-After": 7, "Content-Length": 0}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def test_an_upload_is_tried_again_whole_after_429_and_5xx(own_cache, tmp_path, monkeypatch):
    waited, server = [], ThreadingHTTPServer(("127.0.0.1", 0), Unsteady)
    monkeypatch.setattr(time, "sleep", waited.append)
    monkeypatch.setenv("no_proxy", "*")
    (tmp_path / "weights").write_bytes(b"all of it")
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        place = destination(f"oci://127.0.0.1:{server.server_port}/a/b:c")
        server.statuses, server.stored = iter([201, 429, 502, 201, 503]), []
        place.upload({"weights": tmp_path / "weights"}, public=False)
        assert (server.stored[1], len(server.stored), waited) == (b"all of it", 3, [7, 7, 7])
        server.statuses = iter([500] * 9)
        with pytest.raises(UserError, match="keeps answering 500"):
            place.upload({"weights": tmp_path / "weights"}, public=False)
        server.shutdown()
