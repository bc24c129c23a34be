"""A Hub on loopback, which can be made to misbehave."""

import hashlib
import json
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REPOSITORY = "acme/tiny"
LARGE_BYTES = 100_000


def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Hub:
    def __init__(self, folder, tls=None, repository=REPOSITORY):
        self.commits, self.repository = {}, repository
        self.publish(folder)
        self.requests = []
        self.token = None
        """If set, the repository is gated to this token."""
        self.writer, self.created, self.large = "hf_writer", None, {}
        self.hides_digests = False
        self.unlisted = set()
        """Commits that it names but has no list of files for, as a mirror may."""
        self.quota_seconds = []
        """For each of the next requests, how long it is told to wait."""
        self.before_download = lambda name: None
        self.faults = {}
        """For a file's name, what goes wrong in each of its next downloads."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def writers_environment(self, home):
        """The variables of a user who may publish here."""
        variables = {"HF_ENDPOINT": self.address, "HF_HOME": home, "HF_TOKEN": self.writer}
        return variables | {"HF_HUB_DISABLE_XET": 1, "NO_PROXY": "127.0.0.1"}

    def publish(self, folder):
        self.commit({p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()})

    def commit(self, files):
        self.main = git_id(b"".join(files.values()))
        self.commits[self.main] = files

    def downloads(self, name):
        """The range asked for in each download of a file."""
        return [headers.get("Range") for path, headers in self.requests if urlsplit(path).path.endswith(f"/{name}")]

    def url(self, name):
        return f"{self.address}/{REPOSITORY}/resolve/main/{name}"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.hub.requests.append((self.path, self.headers))
        if self.hub.quota_seconds:
            return self._reply(429, {"RateLimit": f'"api";r=0;t={self.hub.quota_seconds.pop(0)}'})
        route = urlsplit(self.path).path.removeprefix("/api").removeprefix("/models")
        route = route.removeprefix(f"/{self.hub.repository}/")
        if route.startswith("/"):
            return self._reply(404, {"X-Error-Code": "RepoNotFound"})
        action, revision, *name = route.split("/", 2)
        commit = self.hub.main if revision == "main" else revision
        if (files := self.hub.commits.get(commit)) is None:
            return self._reply(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return self._reply(
                200, body=json.dumps({"id": REPOSITORY, "sha": commit, "tags": ["license:mit"]}).encode()
            )
        if action == "tree" and commit in self.hub.unlisted:
            return self._reply(404)
        if action == "tree":
            entries = [_entry(*item) for item in files.items()]
            for entry in entries:
                if self.hub.hides_digests and "lfs" in entry:
                    entry["lfs"]["oid"] = "*" * 64
            return self._json(entries)
        if self.hub.token and self.headers.get("Authorization") != f"Bearer {self.hub.token}":
            return self._reply(401, {"X-Error-Code": "GatedRepo"})
        if name[0] not in files:
            return self._reply(404)
        if self.command == "HEAD":
            listed = _entry(name[0], files[name[0]])
            return self._reply(200, {"ETag": f'"{listed.get("lfs", listed)["oid"]}"', "X-Repo-Commit": commit})
        self.hub.before_download(name[0])
        return self._send(name[0], files[name[0]])

    do_HEAD = do_GET

    def do_POST(self):
        """The calls of an upload, by LFS."""
        hub, body = self.hub, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append((self.path, self.headers))
        if self.path.endswith("validate-yaml"):
            return self._json({})
        if self.headers.get("Authorization") != f"Bearer {hub.writer}":
            return self._reply(401)
        if self.path.endswith("repos/create"):
            hub.created = json.loads(body)
            return self._json({"url": f"{hub.address}/{REPOSITORY}"})
        if "/preupload/" in self.path:
            modes = {
                file["path"]: "lfs" if file["size"] > LARGE_BYTES else "regular" for file in json.loads(body)["files"]
            }
            return self._json(
                {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
            )
        if self.path.endswith("objects/batch"):
            wanted = json.loads(body)["objects"]
            return self._json(
                {"objects": [each | {"actions": {"upload": {"href": f"{hub.address}/lfs"}}} for each in wanted]}
            )
        files = dict(hub.commits[hub.main])
        for line in map(json.loads, body.splitlines()):
            kind, change = line["key"], line["value"]
            if kind == "deletedFile":
                del files[change["path"]]
            elif kind != "header":
                files[change["path"]] = hub.large[change["oid"]] if kind == "lfsFile" else b64decode(change["content"])
        hub.commit(files)
        return self._json({"commitUrl": f"{hub.address}/{REPOSITORY}/commit/{hub.main}", "commitOid": hub.main})

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self.hub.large[hashlib.sha256(content).hexdigest()] = content
        self._reply(200)

    def _json(self, value):
        self._reply(200, body=json.dumps(value).encode())

    def _send(self, name, content):
        faults = self.hub.faults.get(name)
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self._reply(fault)
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        body = content[int(first) : int(last or len(content)) + 1]
        if fault == "corrupt":
            body = body[:-1] + bytes([body[-1] ^ 1])
        sent = body[: len(body) // 2] if fault == "cut" else body
        if "Range" not in self.headers:
            return self._reply(200, {"Content-Length": len(body)}, sent)
        span = f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"
        return self._reply(206, {"Content-Length": len(body), "Content-Range": span}, sent)

    def _reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _entry(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": git_id(content)}
    large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 134}
    return entry | ({"lfs": large} if len(content) > LARGE_BYTES else {})


def fill_hub_cache(cache, hub):
    """Lays the repository out as huggingface_hub's cache does, and returns the snapshot."""
    entry = cache / f"models--{REPOSITORY.replace('/', '--')}"
    snapshot = entry / "snapshots" / hub.main
    for folder in (snapshot, entry / "blobs", entry / "refs"):
        folder.mkdir(parents=True)
    (entry / "refs/main").write_text(hub.main)
    for name, content in hub.commits[hub.main].items():
        listed = _entry(name, content)
        blob = listed.get("lfs", listed)["oid"]
        (entry / "blobs" / blob).write_bytes(content)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot
