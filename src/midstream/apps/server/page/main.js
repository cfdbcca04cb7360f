// Signs in, opens the conversation that the address names, and shows its state.

import { edit } from "./actions.js";
import * as api from "./api.js";
import { isSending, openDraft, stop, type } from "./composer.js";
import { make } from "./dom.js";
import { toTheEnd } from "./scrolling.js";
import { attempt, complain, draft, page, ui } from "./shell.js";
import { clearLists, showLists, showVariables } from "./sidebar.js";
import { Transcript } from "./transcript.js";

const LISTS_MS = 5000; // Other tabs and other people change them too.
const TOKEN = /(?:^|#)token=([\w.~+-]+)$/;

let transcript, unfollow, listing;
let connected = true;

function askForToken() {
  unfollow?.();
  ui.wrong.textContent = api.token() ? "The server did not accept that token." : "";
  if (!ui.login.open) ui.login.showModal();
}

/** The address names the conversation, or brings the token, which must not stay there. */
async function route() {
  let wanted = location.hash.slice(1);
  if (TOKEN.test(wanted)) {
    localStorage.setItem("token", TOKEN.exec(wanted)[1]);
    wanted = page.id;
  }
  const isNew = !/^[a-z0-9][a-z0-9_-]{0,63}$/.test(wanted);
  const id = isNew ? api.newId() : wanted;
  page.id = id;
  if (isNew) sessionStorage.setItem(`new:${id}`, "yes");
  history.replaceState(null, "", `#${id}`);
  unfollow?.();
  transcript = new Transcript(ui.transcript, ui.approvals, decide, edit);
  ui.missing.hidden = true;
  ui.login.close();
  complain("");
  clearLists();
  openDraft();
  showMenu(false);
  showState();
  toTheEnd();
  if (!api.token()) return askForToken();
  unfollow = api.follow(id, onEvent, onConnected);
  ui.message.focus();
  await attempt(async () => {
    const isKnown = (await showLists()) || sessionStorage.getItem(`new:${id}`) || draft(id).text;
    if (id === page.id) ui.missing.hidden = Boolean(isKnown);
  });
}

function onEvent(event) {
  transcript.show(event);
  if (
    ["task_started", "approval_requested", "approval_answered", "step_ended", "task_ended", "rewound"].includes(
      event.type,
    )
  )
    refresh();
}

function onConnected(now) {
  connected = now;
  if (now && ui.problem.matches(".outage")) complain("");
  if (now) attempt(introduce);
  refresh(); // A refused WebSocket does not say why, and a restarted server may want another token.
}

async function introduce() {
  page.about = await api.about();
  const { model, tools, code } = page.about;
  ui.model.textContent = model;
  ui.tools.replaceChildren(
    ...tools.slice(0, 12).map(({ name, description }) => make("li", make("code", name), ` ${description}`)),
  );
  if (tools.length > 12) ui.tools.append(make("li", `and ${tools.length - 12} more`));
  ui.sample.textContent = code
    ? "Roll two dice 10,000 times, and count how often each sum comes up."
    : "What can you do for me?";
}

function refresh() {
  showState();
  clearTimeout(listing);
  listing = setTimeout(async () => {
    try {
      await Promise.all([showLists(), showVariables()]);
    } catch (error) {
      if (error.status === 401) askForToken(); // The state shows an outage already.
    }
  }, 100);
}

function showState() {
  const { running, waiting } = transcript;
  const busy = running || isSending();
  let state = running ? "Working" : busy ? "Starting…" : "";
  if (waiting) state = "Waiting for you";
  if (!connected) state = "Reconnecting…";
  if (ui.state.textContent !== state) ui.state.textContent = state;
  ui.state.className = connected && !waiting ? "" : "held";
  if (!busy && document.activeElement === ui.stop) ui.message.focus();
  ui.stop.hidden = !busy;
  ui.transcript.classList.toggle("busy", busy);
  ui.unsent.textContent = isSending() ? (draft(page.id).unsent?.text ?? "") : "";
  ui.send.textContent = running ? "Stop and correct" : "Send";
  ui.message.placeholder = running ? "Type a correction…" : "Give the agent a task…";
  ui.keys.textContent = running ? "Enter corrects · Esc stops" : "Enter sends · Shift+Enter adds a line";
}

function showMenu(open) {
  ui.menu.ariaExpanded = String(open);
  ui.side.classList.toggle("open", open);
}

function decide(approval) {
  ui.message.focus();
  complain("");
  return attempt(() => api.command(page.id, approval));
}

Object.assign(page, { onUnauthorized: askForToken, onChanged: refresh });
ui.new.onclick = () => location.assign("#");
ui.menu.onclick = () => showMenu(ui.menu.ariaExpanded === "false");
ui.sample.onclick = () => type(ui.sample.textContent);
ui.leave.onclick = () => {
  localStorage.clear();
  location.reload();
};
ui.login.onsubmit = (event) => {
  event.preventDefault();
  const typed = ui.token.value.trim();
  localStorage.setItem("token", TOKEN.exec(typed)?.[1] ?? typed);
  ui.token.value = "";
  route();
};
document.onkeydown = ({ key, isComposing }) => {
  if (key === "Escape" && !isComposing && !ui.stop.hidden && !document.querySelector("dialog[open]")) stop();
};
window.onstorage = ({ key }) => key === "token" && ui.login.open && route();
window.onhashchange = route;
setInterval(() => document.hidden || ui.login.open || showLists().catch(() => {}), LISTS_MS);
route();
