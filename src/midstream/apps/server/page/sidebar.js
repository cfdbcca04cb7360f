// The lists at the side: conversations, and the open one's files and variables.

import * as api from "./api.js";
import { detach } from "./composer.js";
import { button, make } from "./dom.js";
import { bytes, preview } from "./files.js";
import { ask, attempt, page, ui } from "./shell.js";
import { dataTable } from "./table.js";

const PAGE = 100;
const STATUSES = {
  running: "running",
  waiting: "waiting for you",
  failed: "failed",
  interrupted: "interrupted",
  limit: "at a limit",
};
const drawn = new WeakMap();
let [wanted, latest] = [PAGE, 0];

export function clearLists() {
  latest++;
  showTitle("New conversation", false);
  showFiles({ files: [], complete: true });
  fill(ui.variables, [], String);
  for (const link of ui.past.querySelectorAll("a")) link.ariaCurrent = link.hash === `#${page.id}` ? "page" : null;
}

/** Returns whether the open conversation has a task or a file. */
export async function showLists() {
  const [turn, id] = [++latest, page.id];
  const missing = (error) => (error.status === 404 ? null : Promise.reject(error));
  const [past, files, own] = await Promise.all([
    api.conversations(ui.search.value, wanted),
    api.files(id),
    api.conversation(id).catch(missing),
  ]);
  if (turn === latest) {
    showTitle(own?.title || "New conversation", Boolean(own));
    fill(ui.past, past.conversations, pastItem);
    ui.more.hidden = !past.more;
    ui.unmatched.hidden = past.conversations.length > 0 || !ui.search.value;
    showFiles(files);
  }
  return Boolean(own) || files.files.length > 0;
}

/** Only on request, as it starts the kernel. */
export async function showVariables() {
  const id = page.id;
  if (!ui.kernel.open || ui.kernel.hidden || !ui.stop.hidden) return;
  const found = Object.entries(await api.variables(id));
  if (id === page.id) fill(ui.variables, found, variableItem);
}

function showTitle(title, exists) {
  ui.title.textContent = title;
  document.title = `${title} · Midstream`;
  ui.actions.hidden = !exists;
  ui.kernel.hidden = !exists || page.about?.code === false;
}

function showFiles({ files, complete }) {
  fill(ui.files, files, fileItem);
  ui.folder.hidden = !files.length;
  ui.incomplete.hidden = complete;
}

/** Keeps the keyboard's place in the list, and leaves it alone if nothing has changed. */
function fill(list, values, item) {
  if (drawn.get(list) === JSON.stringify(values)) return;
  drawn.set(list, JSON.stringify(values));
  const focused = [...list.children].findIndex((each) => each.contains(document.activeElement));
  list.replaceChildren(...values.map(item));
  list.children[focused]?.firstChild.focus();
}

function pastItem({ id, title, status, updated }) {
  const when = new Date(updated * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const link = make(
    "a",
    make("span", title || id),
    make("small", [when, STATUSES[status]].filter(Boolean).join(" · ")),
  );
  return make("li", Object.assign(link, { href: `#${id}`, ariaCurrent: id === page.id ? "page" : null }));
}

function fileItem({ path, size }) {
  const remove = async () => {
    if (!(await ask(`Remove ${path}?`, [make("p", "This cannot be undone.")], "Cancel", "Remove"))) return;
    await api.removeFile(page.id, path);
    detach(path);
    await showLists();
  };
  const cross = Object.assign(
    button("button.link.cross", "×", () => attempt(remove)),
    { ariaLabel: `Remove ${path}` },
  );
  return make(
    "li",
    button("button.link.name", path, () => attempt(() => preview(path))),
    make("small", bytes(size)),
    cross,
  );
}

function variableItem([name, shape]) {
  const show = async () => {
    const table = await api.table(page.id, name);
    await ask(name, [table ? dataTable(table, name) : make("p", shape)], "Close");
  };
  return make(
    "li",
    button("button.link.name", name, () => attempt(show)),
    Object.assign(make("small", shape), { title: shape }),
  );
}

ui.search.oninput = () => {
  wanted = PAGE;
  page.onChanged();
};
ui.more.onclick = () => {
  wanted += PAGE;
  attempt(showLists);
};
ui.kernel.ontoggle = () => attempt(showVariables);
