"""A tenant's web app, which tells what it was sent. It runs in a sandbox, on the standard library alone."""

import base64
import hashlib
import json
import socket
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

go_on, left = threading.Event(), threading.Event()


class App(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/socket":
            return self.websocket()
        if url.path == "/events":
            return self.events()
        if url.path == "/not-http":
            self.close_connection = True
            return self.wfile.write(b"SSH-2.0\r\n\r\n")
        if url.path == "/go-on":
            go_on.set()
        told = {"method": self.command, "path": self.path, "headers": self.told(), "left": left.is_set()}
        body = json.dumps(told | {"sha256": self.digest(), "peer": self.client_address[1]}).encode()
        self.send_response(403 if url.path == "/forbidden" else 200)
        for name, value in parse_qsl(url.query) if url.path == "/headers" else ():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(b"" if self.command == "HEAD" else body)

    do_POST = do_PUT = do_HEAD = do_GET

    def told(self):
        return {name.lower(): value for name, value in self.headers.items()}

    def digest(self):
        digest = hashlib.sha256(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        while "Transfer-Encoding" in self.headers:
            digest.update(data := self.rfile.read(int(self.rfile.readline(), 16)))
            self.rfile.readline()
            if not data:
                break
        return digest.hexdigest()

    def events(self):
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n")
        go_on.wait()
        self.wfile.write(b"data: second\n\n")
        self.rfile.read()
        left.set()

    def websocket(self):
        """It accepts only the subprotocol `b`, says what it was sent, and then echoes."""
        self.close_connection = True
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header(
            "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        )
        if "b" in self.headers.get("Sec-WebSocket-Protocol", "").split(", "):
            self.send_header("Sec-WebSocket-Protocol", "b")
        self.end_headers()
        self.frame(0x81, json.dumps(self.told()).encode())
        while head := self.rfile.read(2):
            size = head[1] & 127
            size = int.from_bytes(self.rfile.read({126: 2, 127: 8}[size]), "big") if size > 125 else size
            mask = (self.rfile.read(4) * (size // 4 + 1))[:size]
            data = (int.from_bytes(mask, "big") ^ int.from_bytes(self.rfile.read(size), "big")).to_bytes(
                size, "big"
            )
            self.frame(*((0x88, struct.pack("!H", 4321) + b"asked") if data == b"close" else (head[0], data)))
            if head[0] == 0x88 or data == b"close":
                return

    def frame(self, first, data):
        size = len(data)
        length = (
            bytes([size])
            if size < 126
            else struct.pack(*(("!BH", 126) if size < 65536 else ("!BQ", 127)), size)
        )
        self.wfile.write(bytes([first]) + length + data)


if __name__ == "__main__":
    if ":" in sys.argv[1]:
        ThreadingHTTPServer.address_family = socket.AF_INET6
    with ThreadingHTTPServer((sys.argv[1], 8000), App) as server:
        print("listening", flush=True)
        server.serve_forever()
