"""Answers every request with its version: python web.py HOST PORT"""

import os
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

VERSION = int(os.environ["VERSION"])


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(f"version {VERSION}".encode())


ThreadingTCPServer.allow_reuse_address = True
ThreadingTCPServer((sys.argv[1], int(sys.argv[2])), Page).serve_forever()
