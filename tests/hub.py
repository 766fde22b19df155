"""A small Hugging Face Hub, for tests that may not reach the real one.

It needs only the standard library, and refuses as the real Hub does: a repository that does not
exist is a 401 to a stranger, and a gated one lists its files but does not hand them over.
With `cdn`, it sends large files' readers to a second server, by signed URLs that expire.
"""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

_INFO = re.compile(r"/api/models/(?P<name>.+?)(?:/revision/(?P<revision>[^/]+))?")
_TREE = re.compile(r"/api/models/(?P<name>.+?)/tree/(?P<revision>[^/]+)")
_FILE = re.compile(r"/(?P<name>.+?)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")
_RANGE = re.compile(r"bytes=(\d+)-(\d*)")
_CHUNK_BYTES = 16 * 1024
_LARGE_BYTES = 50_000
_MAX_HASHED_BYTES = 2**30
_PAGE_FILES = 8


@dataclass
class Repository:
    commits: dict[str, Path]
    main: str
    token: str | None


class Hub:
    """`with Hub({"acme/tiny": folder}) as hub:` serves at `hub.url`, which goes in HF_ENDPOINT."""

    def __init__(self, models=None, *, host="127.0.0.1", port=0, bytes_per_second=None, tls=None):
        self.bytes_per_second = bytes_per_second
        """For all connections together."""
        self.link = threading.Lock()
        self.has_ranges = True
        self.cdn: Hub | None = None
        self.signature = 0
        """As a CDN, it refuses URLs with any other."""
        self.intercept = lambda request: None
        """May return a status and headers, with which the request is then refused."""
        self.alter = lambda chunk: chunk
        self.tokens: set[str] = set()
        self.sent_bytes = 0
        self.requests: list[tuple[str, str]] = []
        """The method and path of every request so far."""
        self.repositories: dict[str, Repository] = {}
        for name, folder in (models or {}).items():
            self.publish(name, folder)
        self._server = _Server((host, port), _Handler)
        self._server.hub = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def publish(self, name, folder, *, token=None) -> str:
        """Moves `main` to a new commit, and returns it. With a token, the repository is gated."""
        commits = self.repositories[name].commits if name in self.repositories else {}
        commit = hashlib.sha1(f"{name} {len(commits)}".encode()).hexdigest()
        self.repositories[name] = Repository({**commits, commit: Path(folder)}, commit, token)
        return commit

    def commit(self, name) -> str:
        return self.repositories[name].main

    @property
    def downloads(self) -> list[str]:
        """The name of each file that was fetched, as often as it was."""
        matches = (_FILE.fullmatch(path) for method, path in self.requests if method == "GET")
        return [match["file"] for match in matches if match]


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


def _describe(name, path):
    status = path.stat()
    listed = {"type": "file", "path": name, "size": status.st_size}
    oid = _hash(path, status.st_size, status.st_mtime_ns)
    if status.st_size < _LARGE_BYTES:
        return listed | {"oid": oid}
    large = {"oid": oid, "size": status.st_size, "pointerSize": 134}
    return listed | {"oid": hashlib.sha1(oid.encode()).hexdigest(), "lfs": large}


@cache
def _hash(path, size, _mtime_ns):
    if size < _LARGE_BYTES:
        return hashlib.sha1(b"blob %d\0%b" % (size, path.read_bytes())).hexdigest()
    if size > _MAX_HASHED_BYTES:
        return "*" * 64
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        hub.requests.append((self.command, path))
        match = _FILE.fullmatch(path) or _TREE.fullmatch(path) or _INFO.fullmatch(path)
        repository = hub.repositories.get(match["name"]) if match else None
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        hub.tokens.add(token)
        query = parse_qs(urlsplit(self.path).query)
        if refusal := hub.intercept(self):
            return self._begin(refusal[0], 0, refusal[1])
        if repository is None:
            return self._refuse(404, "RepoNotFound") if token else self._refuse(401)
        revision = unquote(match["revision"] or "main")
        commit = repository.main if revision == "main" else revision
        if commit not in repository.commits:
            return self._refuse(404, "RevisionNotFound")
        folder = repository.commits[commit]
        files = {
            str(each.relative_to(folder)): each for each in folder.rglob("*") if each.is_file()
        }
        if match.re is _INFO:
            return self._send_json({"id": match["name"], "sha": commit})
        if match.re is _TREE:
            return self._send_page(path, sorted(files.items()), int(query.get("cursor", [0])[0]))
        if "signature" in query:
            if query["signature"] != [str(hub.signature)]:
                return self._refuse(403)
        elif repository.token not in (None, token):
            return self._refuse(403 if token else 401, "GatedRepo")
        if unquote(match["file"]) not in files:
            return self._refuse(404, "EntryNotFound")
        return self._send_file(commit, files[unquote(match["file"])])

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _send_page(self, path, files, first):
        page, end = files[first : first + _PAGE_FILES], first + _PAGE_FILES
        link = f'<{self.server.hub.url}{path}?recursive=true&cursor={end}>; rel="next"'
        self._send_json([_describe(*each) for each in page], {"Link": link} if files[end:] else {})

    def _send_json(self, content, headers=None):
        body = json.dumps(content).encode()
        self._begin(200, len(body), {"Content-Type": "application/json", **(headers or {})})
        self.wfile.write(body)

    def _send_file(self, commit, path):
        hub, listed = self.server.hub, _describe("", path)
        size, etag = listed["size"], listed.get("lfs", listed)["oid"]
        if hub.cdn and "lfs" in listed:
            location = f"{hub.cdn.url}{self.path}?signature={hub.cdn.signature}"
            return self._begin(302, 0, {"Location": location})
        start, end, headers = 0, size, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'}
        if asked := hub.has_ranges and _RANGE.fullmatch(self.headers.get("Range", "")):
            start, end = int(asked[1]), min(int(asked[2] or size) + 1, size)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self._begin(206 if asked else 200, end - start, headers)
        if self.command == "HEAD":
            return None
        with path.open("rb") as file, suppress(ConnectionError):
            file.seek(start)
            while chunk := hub.alter(file.read(min(_CHUNK_BYTES, end - file.tell()))):
                with hub.link:
                    hub.sent_bytes += len(chunk)
                    if hub.bytes_per_second:
                        time.sleep(len(chunk) / hub.bytes_per_second)
                self.wfile.write(chunk)
        return None

    def _refuse(self, status, code=None):
        self._begin(status, 0, {"X-Error-Code": code} if code else {})

    def _begin(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
