"""A loopback server that answers as Slack's incoming webhooks do, and as a plain receiver on other paths."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cretT0ken"
HOOK = f"/services/T000/B000/{SECRET}"
HANG, TRICKLE = "hang", "trickle"


def text_objects(message):
    for block in message["blocks"]:
        yield from [block["text"]] if "text" in block else block["elements"]


def said(message):
    return "\n".join(text["text"] for text in text_objects(message))


def refusal(message):
    """Slack's word for what is wrong with a message, from its published limits."""
    if not message.get("text"):
        return "no_text"
    if len(message["text"]) > 4000 or len(message["blocks"]) > 50:
        return "invalid_blocks"
    for block in message["blocks"]:
        texts = [block["text"]] if "text" in block else block["elements"]
        most = 150 if block["type"] == "header" else 3000
        if not 1 <= len(texts) <= 10 or not all(1 <= len(t["text"].encode("utf-16-le")) // 2 <= most for t in texts):
            return "invalid_blocks"
        if block["type"] == "header" and block["text"]["type"] != "plain_text":
            return "invalid_blocks"
    return None


def live_markup(message):
    """Every mention and link that Slack would act on."""
    found = []
    for text in [{"type": "mrkdwn", "text": message["text"]}, *text_objects(message)]:
        found += re.findall(r"<[^>]*>?", text["text"])
        if text["type"] == "mrkdwn" and not text.get("verbatim"):
            found += re.findall(r"@\w+|#\w+|https?://\S+|www\.\S+", text["text"])
    return found


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


class Receiver:
    """`script` holds the next answers: (status, body, headers), HANG or TRICKLE. After them it accepts."""

    def __init__(self):
        self.script, self.requests, self.accepted = [], [], []
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def take(self):
        """The JSON messages accepted since the last call."""
        taken, self.accepted = self.accepted, []
        return [json.loads(request.body) for request in taken]

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        self.requests.append(request)
        if self.script:
            return self.script.pop(0)
        if request.method == "GET":
            return 200, "<html>A page</html>", {}
        if request.path.startswith("/services/"):
            if request.path != HOOK:
                return 404, "no_service", {}
            if word := refusal(json.loads(request.body)):
                return 400, word, {}
        self.accepted.append(request)
        return 200, "ok", {}

    def _handler(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                answer = receiver._answer(Request(self.command, self.path, dict(self.headers), body))
                if answer == HANG:
                    receiver._closing.wait()
                elif answer == TRICKLE:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                    while not receiver._closing.wait(0.02):
                        self.wfile.write(b".")
                else:
                    status, text, headers = answer
                    self.send_response(status)
                    for name, value in (headers | {"Content-Length": len(text.encode())}).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(text.encode())

            do_PUT = do_GET = do_POST

            def log_message(self, *_):
                pass

        return Handler
