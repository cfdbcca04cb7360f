"""Web servers on loopback, which stand for package registries and other sites."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.visits.append(self.path)


@contextmanager
def site(folder, address="127.0.0.1"):
    with ThreadingHTTPServer((address, 0), partial(Quiet, directory=folder)) as server:
        server.visits = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
