// The Markdown that models write, as DOM nodes. HTML stays text, and only the workspace's images load.

import { add, copyable, make, visible } from "./dom.js";
import { fileLink, filePicture, imageType } from "./files.js";
import { highlighted } from "./highlight.js";
import { MarkdownIt, temml, tex } from "./vendor/libraries.js";

const OPERATOR = /(?<=[\w)\]])\*+(?=[\w(])|__[a-z_\d]+__/y;
const SPACED_LINK = /(!?)\[([^\]\n]{0,300})\]\(([^()\n"<]{1,200} [^()\n"<]{0,200}\.\w+)\)/y;

const parser = new MarkdownIt({ breaks: true, linkify: true, maxNesting: 20 });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // A file such as plot.py is no host.
parser.use(tex, { delimiters: "all", render: String });
parser.block.ruler.after("table", "columns", alignedColumns);
parser.inline.ruler.before("emphasis", "operator", (state, silent) => {
  const match = matchAt(OPERATOR, state);
  if (match && !silent) state.pending += match[0];
  return Boolean(match);
});
parser.inline.ruler.before("link", "spaced_link", (state, silent) => {
  const match = !silent && matchAt(SPACED_LINK, state);
  if (match) Object.assign(state.push("image", "img", 0), { attrs: [["src", match[3]]], content: match[2] });
  return Boolean(match);
});

function matchAt(pattern, state) {
  pattern.lastIndex = state.pos;
  const match = pattern.exec(state.src);
  if (!match || pattern.lastIndex > state.posMax) return null;
  state.pos = pattern.lastIndex;
  return match;
}

/** Columns that are lined up with spaces, as a printed table's are, keep their alignment. */
function alignedColumns(state, start, last) {
  let end = start;
  while (end < last && !state.isEmpty(end) && end - start < 2000) end++;
  const content = state.getLines(start, end, state.blkIndent, false);
  const spaced = content.split("\n").filter((line) => /\S {2,}\S/.test(line));
  if (spaced.length < 2 || /^\s*(```|~~~|[-*+>] |\d+[.)] |#+ |\||\$\$|\\\[)/m.test(content)) return false;
  state.push("code_block", "code", 0).content = content;
  state.line = end;
  return true;
}

export function markdown(text) {
  return [...fill(make("div"), parser.parse(text, {})).childNodes];
}

function fill(root, tokens) {
  const open = [root];
  for (const token of tokens.filter((each) => !each.hidden)) {
    if (token.nesting > 0)
      open.push(make(token.tag.replace(/^h(\d)/, (_, level) => `h${Math.min(6, Number(level) + 1)}`)));
    else if (token.type === "inline") fill(open.at(-1), token.children);
    else if (token.nesting === 0) open.at(-1).append(leaf(token));
    else {
      const element = open.pop();
      open.at(-1).append(...finished(element));
    }
    if (token.nesting > 0) describe(open.at(-1), token);
  }
  return root;
}

function describe(element, token) {
  if (token.attrGet("start")) element.start = token.attrGet("start");
  if (token.attrGet("href")) element.title = token.attrGet("href");
  if (token.attrGet("style")) element.className = token.attrGet("style").split(":")[1];
}

function finished(element) {
  if (element.matches("a")) return link(element.title, element.textContent);
  return [element.matches("table") ? Object.assign(make("div.table", element), { tabIndex: 0 }) : element];
}

function leaf(token) {
  const { type, content, info } = token;
  if (type.endsWith("break") || type === "hr") return make(token.tag);
  if (type === "code_inline") return make("code", content);
  if (type === "image") return make("span", ...link(token.attrGet("src"), content));
  if (type.startsWith("math")) return formula(content, type === "math_block");
  if (type !== "fence" && type !== "code_block") return content;
  const code = make("pre", ...highlighted(visible(content.replace(/\n$/, "")), info.trim().split(" ")[0]));
  return copyable(make("div", Object.assign(code, { tabIndex: 0 })), "code", () => code.textContent);
}

function formula(source, displayMode) {
  const element = make(displayMode ? "div.formula" : "span");
  try {
    temml.render(source, add(element, make("span")), {
      displayMode,
      throwOnError: true,
      maxExpand: 200,
      maxSize: [10, 100],
    });
  } catch {
    element.replaceChildren(make("code", source));
  }
  return element;
}

function link(target, label) {
  if (/^https?:\/\//i.test(target)) {
    const attributes = { href: target, title: target, target: "_blank", rel: "noopener noreferrer" };
    return [Object.assign(make("a", label || target), attributes)];
  }
  const path = parser.utils.lib.mdurl.decode(target, "").replace(/^(sandbox:)?(\.\/)?/, "");
  if (/^([a-z]+:|#|$)/i.test(path)) return [label];
  return [fileLink(path, label || path), ...(imageType(path) ? [filePicture(path, label)] : [])];
}
