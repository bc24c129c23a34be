"""The step that becomes the toy runtime's server. It lists its model, and continues a prompt."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

from tokenizers import Tokenizer
from weightsmith.evaluate.runtimes.toy.adapter import Toy

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.runtimes.serving import FOLDER, Serving


def run(job: Job) -> None:
    """Answers requests until it is stopped."""
    serving, model, tokenizer = Serving(**job.params), Toy(FOLDER), Tokenizer.from_file(str(FOLDER / "tokenizer.json"))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._send({"data": [{"id": serving.name}]})

        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            ids = tokenizer.encode(asked["prompt"]).ids
            (answer,) = model.answers([Question(asked["prompt"], ids, asked["max_tokens"], [], [])])
            self._send({"choices": [{"text": tokenizer.decode(answer)}]})

        def _send(self, body: Json) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    HTTPServer((serving.host, serving.port), Handler).serve_forever()
