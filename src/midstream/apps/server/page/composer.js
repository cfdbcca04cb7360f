// The message box and its attachments. A message goes to the conversation that it was typed in.

import * as api from "./api.js";
import { button, make } from "./dom.js";
import { bytes, dataUrl, imageType } from "./files.js";
import { ask, attempt, complain, draft, page, saveDraft, ui } from "./shell.js";

const LARGEST_PICTURE = 5e6;
const uploads = new Set();
/** The conversations whose last upload failed. Their next Enter only points that out. */
const failures = new Set();
/** By conversation: the message that waits for its uploads, or for the server. */
const outbox = new Map();
let queue = Promise.resolve(true);

export const isSending = () => outbox.has(page.id);

export function openDraft() {
  if (draft(page.id).unsent && !isSending()) takeBack(page.id); // The page was closed as it was sent.
  ui.message.value = draft(page.id).text;
  drawAttachments();
}

export function type(text) {
  saveDraft(page.id, { text: [text, draft(page.id).text].filter(Boolean).join("\n") });
  ui.message.value = draft(page.id).text;
  ui.message.focus();
}

/** Also stops a message that has not yet become a task. */
export function stop() {
  const held = outbox.get(page.id);
  if (held) held.abort();
  return attempt(() => api.command(page.id, { type: "cut" }));
}

async function submit(event) {
  event.preventDefault();
  const [id, text] = [page.id, ui.message.value.trim()];
  if (!text) return event.submitter && !ui.stop.hidden && stop();
  if (isSending()) return;
  if (failures.delete(id)) return ui.problem.append(" Press Enter again to send the message without it.");
  // The same text keeps its key, so a message that did arrive is not run again.
  const { last } = draft(id);
  const unsent = { text, key: last?.text === text ? last.key : api.newId() };
  const held = new AbortController();
  outbox.set(id, held);
  saveDraft(id, { text: "", unsent });
  ui.message.value = "";
  complain("");
  ui.jump.click();
  page.onChanged();
  const stopped = new Promise((resolve) => held.signal.addEventListener("abort", () => resolve(false)));
  const mine = [...uploads].filter((each) => each.id === id).map((each) => each.done);
  const isReady = await Promise.race([Promise.all(mine).then((all) => all.every(Boolean)), stopped]);
  if (isReady && (await attempt(() => send(id, unsent, held.signal)))) saveDraft(id, { unsent: null, last: null });
  else takeBack(id);
  outbox.delete(id);
  if (id === page.id) openDraft();
  page.onChanged();
}

async function send(id, { text, key }, signal) {
  const { files } = draft(id);
  const images = (await Promise.all(files.map((name) => picture(id, name)))).filter(Boolean);
  if (signal.aborted) throw new Error("Stopped. The message was not sent.");
  const listed = files.length ? `\n\nFiles in the workspace: ${files.join(", ")}` : "";
  await api.command(id, { type: "message", key, text: text + listed, images, when_busy: "correct" });
  saveDraft(id, { files: draft(id).files.filter((name) => !files.includes(name)) });
  if (signal.aborted) await api.command(id, { type: "cut" }); // The first cut may have overtaken it.
}

async function picture(id, name) {
  const type = imageType(name);
  if (!type || type.includes("svg")) return null;
  const content = await api.file(id, name);
  if (content.size > LARGEST_PICTURE) return null;
  return { media_type: type, data: (await dataUrl(content, type)).split(",")[1] };
}

function takeBack(id) {
  const { text, unsent } = draft(id);
  saveDraft(id, { text: [unsent?.text, text].filter(Boolean).join("\n"), unsent: null, last: unsent });
}

function attach(files) {
  failures.delete(page.id);
  complain("");
  for (const file of files) {
    const upload = {
      id: page.id,
      file,
      bar: Object.assign(make("progress"), { value: 0, ariaLabel: file.name }),
      done: queue,
    };
    upload.done = queue = queue.then(async () => {
      const worked = await attempt(() => store(upload));
      uploads.delete(upload);
      if (!worked && !outbox.has(upload.id)) failures.add(upload.id);
      drawAttachments();
      page.onChanged();
      return worked;
    });
    uploads.add(upload);
  }
  drawAttachments();
}

async function store({ id, file, bar }) {
  const put = (name, replace) => api.upload(id, name, file, replace, (part) => Object.assign(bar, { value: part }));
  let name = file.name;
  try {
    const most = (page.about ?? (await api.about())).max_body_bytes;
    if (file.size > most) throw new Error(`It is ${bytes(file.size)}, and the limit is ${bytes(most)}.`);
    await put(name, false).catch(async (error) => {
      if (error.status !== 412) throw error;
      const question = make("p", "This conversation already has a file with that name.");
      const choice = await ask(name, [question], "Cancel", "Replace", "Keep both");
      if (!choice) throw new Error("You cancelled it.");
      const taken = (await api.files(id)).files.map((each) => each.path);
      for (let number = 2; choice === "Keep both" && (name === file.name || taken.includes(name)); number++) {
        name = file.name.replace(/(?<=.)(\.[^.]*)?$/, ` (${number})$1`);
      }
      await put(name, choice === "Replace");
    });
  } catch (error) {
    throw new api.Refused(error.status || 400, `${file.name} was not attached. ${error.message}`);
  }
  saveDraft(id, { files: [...new Set([...draft(id).files, name])] });
}

export function detach(name) {
  saveDraft(page.id, { files: draft(page.id).files.filter((each) => each !== name) });
  drawAttachments();
}

function drawAttachments() {
  const ready = draft(page.id).files.map((name) => {
    const remove = Object.assign(
      button("button.link", "×", () => detach(name)),
      { ariaLabel: `Do not mention ${name}` },
    );
    return make("span.chip", make("span", name), remove);
  });
  const coming = [...uploads].filter(({ id }) => id === page.id);
  ui.attached.replaceChildren(
    ...ready,
    ...coming.map(({ file, bar }) => make("span.chip", make("span", file.name), bar)),
  );
}

ui.composer.onsubmit = submit;
ui.message.oninput = () => saveDraft(page.id, { text: ui.message.value });
ui.message.onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
};
ui.message.onpaste = ({ clipboardData }) => {
  if (!clipboardData.getData("text")) attach(clipboardData.files);
};
ui.stop.onclick = stop;
ui.attach.onclick = () => ui.picker.click();
ui.picker.onchange = () => {
  attach([...ui.picker.files]);
  ui.picker.value = "";
  ui.message.focus();
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
};
