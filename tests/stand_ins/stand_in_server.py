"""A server whose one model is named after what it was told."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": " ".join(sys.argv[1:])}]}).encode())


def serve():
    host, port = (sys.argv[sys.argv.index(flag) + 1] for flag in ("--host", "--port"))
    HTTPServer((host, int(port)), Handler).serve_forever()
