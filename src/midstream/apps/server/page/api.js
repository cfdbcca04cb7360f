// The server's routes, as any client would use them.

const SILENCE_MS = 12_000; // The server sends a heartbeat every five seconds.
const UNREACHABLE = "The server cannot be reached.";

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = () => localStorage.getItem("token") ?? "";
const route = (id, rest = "") => `conversations/${encodeURIComponent(id)}${rest && `/${rest}`}`;
const fileRoute = (id, path) => route(id, `files/${encodeURIComponent(path)}`);
let connection = new AbortController();

async function request(url, method = "GET", body = undefined) {
  const sent = token();
  const headers = { authorization: `Bearer ${sent}` };
  const response = await fetch(url, { method, body, headers, signal: connection.signal }).catch(() => {
    throw new Refused(0, UNREACHABLE);
  });
  if (response.ok) return response;
  // The refusal of a token that has since been replaced must not ask for another.
  if (response.status === 401 && sent !== token()) return request(url, method, body);
  const said = await response.json().catch(() => ({ error: response.statusText || UNREACHABLE }));
  throw new Refused(response.status, said.error);
}

const read = async (url, method = "GET", body = undefined) => (await request(url, method, JSON.stringify(body))).json();

export const about = () => read("about");
export const conversations = (search = "", limit = 100) =>
  read(`conversations?${new URLSearchParams({ search, limit: String(limit) })}`);
export const conversation = (id) => read(route(id));
export const rename = (id, title) => read(route(id), "PATCH", { title });
export const remove = (id) => request(route(id), "DELETE");
export const exported = async (id, format) => (await request(route(id, `export?format=${format}`))).blob();
export const command = (id, said) => read(route(id, "commands"), "POST", { key: newId(), ...said });
export const variables = async (id) => (await read(route(id, "variables"))).variables;
export const table = async (id, name) => (await read(route(id, `variables/${encodeURIComponent(name)}`))).table;
export const files = (id) => read(route(id, "files"));
export const file = async (id, path) => (await request(fileRoute(id, path))).blob();
export const removeFile = (id, path) => request(fileRoute(id, path), "DELETE");

export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Unless it may `replace`, a name that is taken is refused with 412. `fetch` reports no progress. */
export function upload(id, name, content, replace, onProgress) {
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest();
    sending.open("PUT", fileRoute(id, name));
    sending.responseType = "json";
    sending.setRequestHeader("authorization", `Bearer ${token()}`);
    if (!replace) sending.setRequestHeader("if-none-match", "*");
    sending.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    sending.onloadend = () => {
      const { status, statusText, response } = sending;
      if (status === 204) resolve(undefined);
      else reject(new Refused(status, response?.error ?? (statusText || UNREACHABLE)));
    };
    sending.send(content);
  });
}

/** Gives each event once and in order, across dropped connections. Returns a way to stop. */
export function follow(id, onEvent, onConnected) {
  let socket, timer;
  let [last, failures] = [0, 0];
  function close() {
    clearTimeout(timer);
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
  }
  function retry() {
    close();
    timer = setTimeout(connect, Math.min(5000, 250 * 2 ** failures++));
    onConnected(false);
  }
  function watch() {
    clearTimeout(timer);
    timer = setTimeout(() => {
      connection.abort(); // A request on a dead connection would wait for minutes too.
      connection = new AbortController();
      retry();
    }, SILENCE_MS);
  }
  function connect() {
    const url = new URL(route(id, `events?after=${last}&heartbeat=1&display=1`), location.href);
    url.protocol = url.protocol.replace("http", "ws");
    socket = new WebSocket(url, ["midstream", `bearer.${token()}`]);
    socket.onopen = () => {
      failures = 0;
      onConnected(true);
    };
    socket.onmessage = ({ data }) => {
      watch();
      const event = JSON.parse(data);
      if (!event.sequence) return;
      last = event.sequence;
      onEvent(event);
    };
    socket.onclose = retry;
    watch();
  }
  connect();
  return close;
}
