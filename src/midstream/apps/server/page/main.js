// The page's controls: signing in, the lists at the side, and the message box.

import * as api from "./api.js";
import { make } from "./dom.js";
import { fileLink } from "./markdown.js";
import { Transcript } from "./transcript.js";

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
const STATUSES = { running: "running", failed: "failed", interrupted: "interrupted", limit: "at a limit" };

let id, transcript, unfollow, listing;
let connected = true;
let attached = [];
let uploads = Promise.resolve();
let sending = false;

/** Runs `work`, and shows why if it is refused. Returns whether it worked. */
async function attempt(work) {
  try {
    await work();
    return true;
  } catch (error) {
    if (error.status === 401) askForToken();
    else ui.problem.textContent = error.message;
    return false;
  }
}

function askForToken() {
  unfollow?.();
  ui.wrong.textContent = sessionStorage.getItem("token") ? "The server did not accept that token." : "";
  ui.login.showModal();
}

/** The address names the conversation, or brings the token, which must not stay there. */
async function route() {
  const wanted = location.hash.slice(1);
  if (/^token=[\w.~+-]+$/.test(wanted)) sessionStorage.setItem("token", wanted.slice("token=".length));
  id = /^[a-z0-9][a-z0-9_-]{0,63}$/.test(wanted) ? wanted : newId();
  history.replaceState(null, "", `#${id}`);
  unfollow?.();
  transcript = new Transcript(ui.transcript, ui.approvals, decide);
  [attached, connected] = [[], true];
  ui.problem.textContent = "";
  showMenu(false);
  showState();
  if (!sessionStorage.getItem("token")) return askForToken();
  unfollow = api.follow(id, onEvent, onConnected);
  ui.message.focus();
  await attempt(showLists);
}

function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function onEvent(event) {
  transcript.show(event);
  if (event.type.endsWith("_written")) return;
  showState();
  if (["task_started", "step_ended", "task_ended"].includes(event.type)) {
    clearTimeout(listing);
    listing = setTimeout(() => attempt(showLists), 100);
  }
}

function onConnected(now) {
  connected = now;
  showState();
  // A refused WebSocket does not say why, and a restarted server may want another token.
  if (!now) api.conversations().catch((error) => error.status === 401 && askForToken());
}

function showState() {
  const { running, waiting } = transcript;
  const state = !connected ? "Reconnecting…" : waiting ? "Waiting for you" : running ? "Working" : "";
  if (ui.state.textContent !== state) ui.state.textContent = state;
  ui.state.className = connected && !waiting ? "" : "held";
  if (!running && document.activeElement === ui.stop) ui.message.focus();
  ui.stop.hidden = !running;
  ui.send.textContent = running ? "Stop and correct" : "Send";
  ui.message.placeholder = running ? "Type a correction…" : "Give the agent a task…";
  ui.keys.textContent = running ? "Enter corrects · Esc stops" : "Enter sends · Shift+Enter adds a line";
  ui.attached.replaceChildren(...attached.map((name) => make("span.chip", name)));
}

async function showLists() {
  const shown = id;
  const [past, files] = await Promise.all([api.conversations(), api.files(shown)]);
  if (shown !== id) return;
  const title = past.find((each) => each.id === id)?.title ?? "New conversation";
  ui.title.textContent = title;
  document.title = `${title} · Midstream`;
  fill(ui.past, past.map(pastItem));
  fill(ui.files, files.map(({ path, size }) => make("li", fileLink(path), make("small", bytes(size)))));
  ui.folder.hidden = !files.length;
}

/** Keeps the keyboard's place in the list. */
function fill(list, items) {
  const focused = [...list.children].findIndex((item) => item.contains(document.activeElement));
  list.replaceChildren(...items);
  list.children[focused]?.firstChild.focus();
}

function pastItem({ id: other, title, status, updated }) {
  const when = new Date(updated * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const link = make("a", make("span", title || other), make("small", [when, STATUSES[status]].filter(Boolean).join(" · ")));
  link.href = `#${other}`;
  if (other === id) link.ariaCurrent = "page";
  return make("li", link);
}

function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${Math.round(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

function showMenu(open) {
  ui.menu.ariaExpanded = String(open);
  ui.side.classList.toggle("open", open);
}

function tell(command) {
  ui.problem.textContent = "";
  return attempt(() => api.command(id, command));
}

function decide(approval) {
  ui.message.focus();
  return tell(approval);
}

async function submit(event) {
  event.preventDefault();
  const typed = ui.message.value;
  if (sending || !typed.trim()) return;
  sending = true;
  ui.message.value = "";
  await uploads;
  const text = typed.trim() + (attached.length ? `\n\nFiles in the workspace: ${attached.join(", ")}` : "");
  if (!transcript.running) ui.state.textContent = "Starting…";
  following = true;
  if (await tell(transcript.running ? { type: "cut", note: text } : { type: "message", text })) attached = [];
  else ui.message.value = typed + ui.message.value;
  sending = false;
  showState();
}

function upload(files) {
  const into = id;
  ui.problem.textContent = "";
  for (const file of files) {
    uploads = uploads.then(() =>
      attempt(async () => {
        await api.upload(into, file);
        if (into === id && !attached.includes(file.name)) attached.push(file.name);
        showState();
        await showLists();
      }),
    );
  }
}

// The view follows the newest line, until the person scrolls up from it.
let following = true;
let lastTop = 0;
ui.scroller.onscroll = () => {
  const { scrollTop, scrollHeight, clientHeight } = ui.scroller;
  if (scrollHeight - scrollTop - clientHeight < 40) following = true;
  else if (scrollTop < lastTop) following = false;
  lastTop = scrollTop;
};
ui.transcript.onclick = () => {
  following &&= transcript.running; // so that opening a fold does not move it
};
const growth = new ResizeObserver(() => following && ui.scroller.scrollTo(0, ui.scroller.scrollHeight));
growth.observe(ui.transcript);
growth.observe(ui.scroller);

ui.composer.onsubmit = submit;
ui.message.onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
};
ui.stop.onclick = () => tell({ type: "cut" });
ui.new.onclick = () => (location.hash = newId());
ui.menu.onclick = () => showMenu(ui.menu.ariaExpanded === "false");
ui.attach.onclick = () => ui.picker.click();
ui.picker.onchange = () => {
  upload([...ui.picker.files]);
  ui.picker.value = "";
  ui.message.focus();
};
ui.login.onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", ui.token.value.trim());
  ui.token.value = "";
  ui.login.close();
  route();
};
document.onkeydown = ({ key, isComposing }) => {
  if (key === "Escape" && !isComposing && transcript.running && !ui.login.open) ui.stop.click();
};
document.onclick = ({ target }) => {
  if (target.dataset.file) attempt(() => api.download(id, target.dataset.file));
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  upload([...event.dataTransfer.files]);
};
window.onhashchange = () => {
  following = true;
  route();
};
route();
