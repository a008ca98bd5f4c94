"""Small stand-ins, on loopback, for the parts of the GCS and Azure Blob protocols that reading uses."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

MODIFIED = "Sun, 01 Mar 2026 10:00:00 GMT"


@contextmanager
def serving(handler, objects):
    """Yields `127.0.0.1:PORT`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.objects = objects
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Web(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        address = urlsplit(self.path)
        self.answer(unquote(address.path), dict(parse_qsl(address.query)))

    do_HEAD = do_GET

    def answer(self, path, options):
        if options.get("sig") != "right-s3cret":
            return self.send(403, b"")
        return self.send_object(path[1:])

    def send_object(self, name, **headers):
        if name not in self.server.objects:
            return self.send(404, b"", **{"x-ms-error-code": "BlobNotFound"})
        body = self.server.objects[name]
        if part := re.match(r"bytes=(\d+)-(\d*)", self.headers["x-ms-range"] or self.headers["Range"] or ""):
            first, last = int(part[1]), min(int(part[2] or len(body)), len(body) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            return self.send(206, body[first : last + 1], **headers)
        return self.send(200, body, **headers)

    def send(self, status, body, **headers):
        self.send_response(status)
        usual = {"Content-Length": len(body), "Content-Type": "text/plain", "Last-Modified": MODIFIED, "ETag": "1"}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def listed(self, options):
        """The objects under a prefix, and the folders where a delimiter stops the listing."""
        prefix = options.get("prefix", "")
        names = [name for name in sorted(self.server.objects) if name.startswith(prefix)]
        deeper = [name for name in names if options.get("delimiter") and "/" in name[len(prefix) :]]
        folders = {f"{prefix}{name[len(prefix) :].partition('/')[0]}/" for name in deeper}
        return [name for name in names if name not in deeper], sorted(folders)


class Gcs(Web):
    def answer(self, path, options):
        name = path.partition("/o/")[2]
        if options.get("alt") == "media":
            return self.send_object(name)
        if name and name not in self.server.objects:
            return self.send(404, b"{}")
        names, folders = self.listed(options)
        listing = {"items": list(map(self.facts, names)), "prefixes": folders}
        return self.send(200, json.dumps(self.facts(name) if name else listing).encode())

    def facts(self, name):
        size = str(len(self.server.objects[name]))
        return {"bucket": "bucket", "name": name, "size": size, "generation": "1", "updated": "2026-03-01T10:00:00Z"}


class Azure(Web):
    def answer(self, path, options):
        if not self.headers.get("Authorization", "").startswith("SharedKey account:"):
            return self.send(403, b"")
        if "filesystem" in options.values() or options.get("action"):
            return self.send(400, b"")
        if options.get("comp") != "list":
            facts = {"x-ms-blob-type": "BlockBlob", "x-ms-creation-time": MODIFIED, "x-ms-server-encrypted": "false"}
            return self.send_object(path.removeprefix("/account/bucket/"), **facts)
        names, folders = self.listed(options)
        blobs = "".join(
            f"<Blob><Name>{name}</Name><Properties><Last-Modified>{MODIFIED}</Last-Modified>"
            f"<Content-Length>{len(self.server.objects[name])}</Content-Length></Properties></Blob>"
            for name in names
        ) + "".join(f"<BlobPrefix><Name>{name}</Name></BlobPrefix>" for name in folders)
        return self.send(200, f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>".encode())
