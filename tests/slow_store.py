"""A read-only object store on loopback that answers late, as real ones do, and that can be told to fail.

It speaks the part of S3 that reading needs, which Google Cloud Storage's XML API shares. A folder's subfolders are its
buckets. The benchmarks run it as `python slow_store.py FOLDER PORT SECONDS`.
"""

import json
import re
import ssl
import sys
import threading
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


def _etag(status):
    return f'"{status.st_mtime_ns:x}-{status.st_size:x}"'


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        store, address = self.server, urlsplit(self.path)
        if address.path == "/_requests":
            return self._send(200, json.dumps(len(store.requests)).encode())
        with store.lock:
            store.requests.append((self.command, unquote(address.path), dict(self.headers)))
            store.waiting += 1
            store.most_waiting = max(store.most_waiting, store.waiting)
        time.sleep(store.delay)
        with store.lock:
            store.waiting -= 1
        path, query = store.folder / unquote(address.path).lstrip("/"), dict(parse_qsl(address.query))
        if status := store.fault(self.command, path):
            self._send(status)
        elif "list-type" in query:
            self._send(200, self._listing(path, query).encode())
        elif path.is_file():
            self._send_file(path)
        else:
            self._send(404)

    do_HEAD = do_GET

    def _send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def _send_file(self, path):
        status, asked = path.stat(), re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        headers = {"ETag": _etag(status), "Last-Modified": formatdate(status.st_mtime, usegmt=True)}
        headers, part = headers if self.server.has_versions else {}, range(status.st_size)
        if asked := self.server.has_ranges and asked:
            part = part[int(asked[1]) : int(asked[2] or len(part)) + 1] if asked[1] else part[-int(asked[2]) :]
            if not part:
                return self._send(416)
            headers["Content-Range"] = f"bytes {part[0]}-{part[-1]}/{status.st_size}"
        self._send(206 if asked else 200, headers=headers | {"Content-Length": len(part)})
        if self.command == "GET" and part:
            self.server.bytes_sent += len(part)
            with path.open("rb") as file:
                self.connection.sendfile(file, part.start, len(part))

    def _listing(self, bucket, query):
        prefix, parts = query.get("prefix", ""), []
        folder = bucket / prefix
        for path in sorted(folder.glob("*" if "delimiter" in query else "**/*")) if folder.is_dir() else ():
            key, status = escape(str(path.relative_to(bucket))), path.stat()
            if path.is_file():
                parts.append(
                    f"<Contents><Key>{key}</Key><Size>{status.st_size}</Size><ETag>{_etag(status)}</ETag>"
                    "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                )
            elif "delimiter" in query:
                parts.append(f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>")
        return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>"


class SlowStore(ThreadingHTTPServer):
    request_queue_size = 256
    has_ranges = has_versions = True

    def __init__(self, folder, port=0, delay=0.0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.folder, self.delay, self.lock = Path(folder), delay, threading.Lock()
        self.requests, self.waiting, self.most_waiting, self.bytes_sent = [], 0, 0, 0

    def fault(self, method, path):
        """A status to answer with, in place of the object."""

    def handle_error(self, *_):
        with suppress(ConnectionError, ssl.SSLError):  # a client that gave up
            raise


@contextmanager
def slow_store(folder, delay=0.0, certificate=None):
    with SlowStore(folder, 0, delay) as store:
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            store.socket = context.wrap_socket(store.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()


def s3_settings(port):
    """Made-up keys, so that no client looks for real ones."""
    settings = {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret", "REGION": "us-east-1"}
    settings["ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    return {f"AWS_{name}": value for name, value in settings.items()}


if __name__ == "__main__":
    SlowStore(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])).serve_forever()
