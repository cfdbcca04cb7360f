// A workspace's files: links to them, pictures of them, previews and downloads.

import * as api from "./api.js";
import { button, make, save, visible } from "./dom.js";
import { ask, attempt, page } from "./shell.js";

const IMAGE_TYPES = { gif: "gif", jpeg: "jpeg", jpg: "jpeg", png: "png", svg: "svg+xml", webp: "webp" };
const PREVIEW_BYTES = 100_000;

export function imageType(path) {
  const type = IMAGE_TYPES[path.split(".").pop().toLowerCase()];
  return typeof type === "string" ? `image/${type}` : "";
}

export function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${Math.round(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

/** Unlike a blob's address, this has no origin, so a script in an SVG could reach nothing. */
export function dataUrl(content, type) {
  return new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result) });
    reader.readAsDataURL(new Blob([content], { type }));
  });
}

export function download(path) {
  return attempt(async () => save(await api.file(page.id, path), path.split("/").pop()));
}

export function fileLink(path, label = path) {
  return Object.assign(
    button("button.link", label, () => download(path)),
    { title: `Download ${path}` },
  );
}

/** It enlarges on a tap. */
export function picture(src, alt) {
  const image = Object.assign(make("img"), { alt }, src && { src });
  const enlarge = () => ask(alt, [Object.assign(make("img.large"), { src: image.src, alt })], "Close");
  return make("figure", button("button.picture", image, enlarge));
}

export function filePicture(path, alt) {
  const figure = picture("", alt || path);
  figure.dataset.key = path;
  // A streaming reply is parsed many times, and only one of its copies reaches the page.
  queueMicrotask(async () => {
    try {
      if (figure.isConnected)
        figure.querySelector("img").src = await dataUrl(await api.file(page.id, path), imageType(path));
    } catch {
      figure.replaceChildren(`${path} cannot be shown.`);
    }
  });
  return figure;
}

export async function preview(path) {
  const content = await api.file(page.id, path);
  const start = await content.slice(0, PREVIEW_BYTES).text();
  const more = content.size > PREVIEW_BYTES ? `The first ${bytes(PREVIEW_BYTES)} of ` : "";
  let shown = Object.assign(make("pre", visible(start)), { tabIndex: 0 });
  if (start.includes("\0")) shown = make("p", "This is not text. Download it to open it.");
  if (imageType(path))
    shown = Object.assign(make("img.large"), { src: await dataUrl(content, imageType(path)), alt: path });
  const size = make("p", (shown.matches("pre") ? more : "") + bytes(content.size));
  if ((await ask(path, [shown, size], "Close", "Download")) === "Download") save(content, path.split("/").pop());
}
