"""A server that answers as S3 and BigQuery do, and does nothing with what it accepts but keep it to be counted."""

import gzip
import io
import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from bench.shapes import Document


class Sink(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.uploads: dict[str, list[bytes]] = defaultdict(list)
        self.jobs: dict[str, Document] = {}

    def s3(self) -> Document:
        keys = {"access_key_id": "sink", "secret_access_key": "sink"}
        return {"type": "s3", "s3_bucket_name": "sink", "s3_endpoint": self.url, **keys}

    def bigquery(self) -> Document:
        project = {"project_id": "sink", "dataset_location": "US"}
        return {"type": "bigquery", "endpoint": self.url, "access_token": "sink", **project}

    def records(self) -> int:
        files = (b"".join(parts) for parts in self.uploads.values())
        return sum(sum(1 for _ in gzip.open(io.BytesIO(file))) for file in files if file.startswith(b"\x1f\x8b"))


class Handler(BaseHTTPRequestHandler):
    server: Sink
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self) -> None:
        body, url = self.rfile.read(int(self.headers["Content-Length"] or 0)), urlsplit(self.path)
        if self.command == "PUT":
            self.server.uploads[url.path].append(body)
        if url.path.startswith("/sink"):
            self.as_s3(url.query)
        else:
            self.as_bigquery(url.path, body)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def as_s3(self, query: str) -> None:
        if "list-type" in query:
            self.reply(200, "<ListBucketResult/>")
        elif self.command == "GET":
            self.reply(404, "<Error><Code>NoSuchKey</Code></Error>")
        elif "uploads" in query:
            self.reply(200, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
        elif self.command == "POST":
            self.reply(200, "<CompleteMultipartUploadResult/>")
        else:
            self.reply(200, "<CopyObjectResult/>" if "x-amz-copy-source" in self.headers else "", ETag='"1"')

    def as_bigquery(self, path: str, body: bytes) -> None:
        if "/queries/" in path:
            self.reply(200, json.dumps({"jobComplete": True}))
        elif path.endswith("/data"):
            self.reply(200, json.dumps({"totalRows": "1"}))
        elif self.command == "GET":
            error = {"code": 404, "message": "Not found", "errors": [], "status": "NOT_FOUND"}
            self.reply(404, json.dumps({"error": error}))
        elif self.command == "POST":
            job, upload = json.loads(body) | {"status": {"state": "DONE"}}, f"/uploads/{len(self.server.jobs)}"
            self.server.jobs[upload] = job
            self.reply(200, json.dumps(job), Location=self.server.url + upload)
        elif (held := sum(map(len, self.server.uploads[path]))) < int(self.headers["Content-Range"].split("/")[1]):
            self.reply(308, "", Range=f"bytes=0-{held - 1}")
        else:
            self.reply(200, json.dumps(self.server.jobs[path]))

    def reply(self, status: int, text: str, **headers: str) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(text))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def empty_sink() -> Iterator[Sink]:
    with Sink() as sink:
        threading.Thread(target=sink.serve_forever, args=[0.01]).start()
        try:
            yield sink
        finally:
            sink.shutdown()
