import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

greeting = open("/srv/greeting", "rb").read()
held = []
sales = None

if sys.argv[1:] == ["pandas"]:
    import pandas

    sales = pandas.DataFrame({"shop": [i % 10 for i in range(1000)], "amount": range(1000)})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # one write for each reply

    def do_GET(self):
        if self.path.startswith("/hold/"):
            held.extend(os.urandom(1 << 20) for _ in range(int(self.path.removeprefix("/hold/"))))
        elif sales is not None:
            sales.groupby("shop").sum()
        self.do_POST()

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", len(greeting))
        self.end_headers()
        self.wfile.write(greeting)

    def log_message(self, *args):
        pass


ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("", 8080), Handler)
print("listening", flush=True)
server.serve_forever(poll_interval=None)
