"""An MCP server of the 2025 revision that sends exactly what a test gives it, however odd."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit


def spec(name, output=None, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "inputSchema": schema} | ({"outputSchema": output} if output else {})


def answer(state, method, params):
    if method == "initialize":
        info = {"name": "desk", "version": "1"}
        capabilities = {"tools": {"listChanged": True}}
        found = {"protocolVersion": "2025-06-18", "capabilities": capabilities}
        return {"result": {**found, "serverInfo": info, "instructions": state.instructions}}
    if method == "tools/list":
        return {"result": {"tools": state.tools}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "No such method"}}
    state.calls.append(params["name"])
    echo = {"content": [{"type": "text", "text": json.dumps(params.get("arguments"))}]}
    result = state.results.get(params["name"], echo)
    return {"result": result(state) if callable(result) else result}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        state = self.server.state
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/register":
            return self.send(201, {**json.loads(body), "client_id": "desk-client"})
        if self.path == "/token":
            return self.send(200, {"access_token": "made-up", "token_type": "Bearer"})
        if state.oauth and self.headers["authorization"] != "Bearer made-up":
            where = (
                f'Bearer resource_metadata="{state.origin}/.well-known/oauth-protected-resource"'
            )
            return self.send(401, {}, {"www-authenticate": where})
        ask, session = json.loads(body), str(state.session)
        if self.headers.get("mcp-session-id", session) != session:
            return self.send(404, {})
        if "id" not in ask:
            return self.send(202, None)
        sent = [{"id": ask["id"], **answer(state, ask["method"], ask.get("params"))}]
        if state.announce:
            sent.insert(0, {"method": "notifications/tools/list_changed"})
            state.announce = False
        text = "".join(f"data: {json.dumps({'jsonrpc': '2.0', **x})}\n\n" for x in sent)
        headers = {"content-type": "text/event-stream"}
        if ask["method"] == "initialize":
            headers["mcp-session-id"] = session
        return self.send(200, text, headers)

    def do_GET(self):
        state = self.server.state
        url = urlsplit(self.path)
        if url.path == "/authorize":
            state.sign_ins += 1
            query = dict(parse_qsl(url.query))
            back = urlencode({"code": "c", "state": query["state"]})
            return self.send(302, None, {"location": f"{query['redirect_uri']}?{back}"})
        if "oauth-protected-resource" in url.path:
            return self.send(200, {"resource": state.url, "authorization_servers": [state.origin]})
        if "oauth-authorization-server" not in url.path:
            return self.send(405, {})
        paths = {"authorization": "authorize", "token": "token", "registration": "register"}
        found = {f"{name}_endpoint": f"{state.origin}/{path}" for name, path in paths.items()}
        found |= {"issuer": state.origin, "response_types_supported": ["code"]}
        return self.send(200, {**found, "code_challenge_methods_supported": ["S256"]})

    def send(self, status, value, headers=None):
        text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
        self.send_response(status)
        usual = {"content-type": "application/json", "content-length": len(text.encode())}
        for name, each in (usual | (headers or {})).items():
            self.send_header(name, each)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(*tools, results=None, instructions=None, oauth=False):
    """A tool with no result of its own echoes its arguments. `oauth` adds a sign-in."""
    state = SimpleNamespace(tools=[*tools], session=1, calls=[], announce=False, sign_ins=0)
    state.results, state.instructions, state.oauth = results or {}, instructions, oauth

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.state, state.origin = state, f"http://127.0.0.1:{server.server_port}"
        state.url = f"{state.origin}/mcp"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
