"""A stand-in for the W&B service on loopback: as much of it as the real client needs to log a run."""

import gzip
import json
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.runs = 0, {}
        self.lines = {}  # of the history, by their place: a line that is sent to the same place replaces the old one
        self.summary, self.console, self.endings = {}, [], []
        self.received = b""  # every body, with the uploaded files
        self.answering = threading.Event()
        self.answering.set()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a client that gave up waiting has hung up
            super().handle_error(request, address)

    @property
    def history(self):
        return [self.lines[place] for place in sorted(self.lines)]

    def stream(self, sent):
        files = defaultdict(lambda: {"offset": 0, "content": []}, sent.get("files", {}))
        history = files["wandb-history.jsonl"]
        self.lines |= dict(enumerate(map(json.loads, history["content"]), history["offset"]))
        self.console += files["output.log"]["content"]
        for summary in files["wandb-summary.json"]["content"]:
            self.summary = json.loads(summary)
        self.endings += [(key, sent[key]) for key in ("preempting", "exitcode") if key in sent]

    def graphql(self, query, variables):
        if "upsertBucket" in query:
            run = self.runs.setdefault(variables.get("name") or variables["id"], {})
            run |= {key: value for key, value in variables.items() if value}
            project = {"name": run["project"], "entity": {"name": run.get("entity", "team")}}
            bucket = {"id": run["name"], "name": run["name"], "displayName": run.get("displayName"), "project": project}
            return {"upsertBucket": {"bucket": bucket}}
        if "RunResumeStatus" in query and variables["name"] in self.runs:
            tail = json.dumps([json.dumps(row) for row in self.history[-1:]])
            counts = {"historyLineCount": len(self.lines), "eventsLineCount": 0, "logLineCount": 0}
            texts = {
                "config": self.runs[variables["name"]].get("config", "{}"),
                "eventsTail": "[]",
                "wandbConfig": '{"t": 1}',
            }
            texts["summaryMetrics"] = json.dumps(self.summary)
            return {"model": {"bucket": {"name": variables["name"], "historyTail": tail, **counts, **texts}}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/files/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
        return {"viewer": {"entity": "team", "username": "user"}} if "viewer" in query else {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service = self.server
        service.requests += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.answering.wait()
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        service.received += body
        answer = {}
        if self.path == "/graphql":
            request = json.loads(body)
            answer = {"data": service.graphql(request["query"], request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            service.stream(json.loads(body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_PUT = do_POST

    def log_message(self, *args):
        pass


@contextmanager
def wandb_service():
    with Service() as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        yield service
        service.answering.set()
        service.shutdown()
