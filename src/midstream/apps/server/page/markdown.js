// The Markdown that models write, as DOM nodes. HTML stays text, and no image is fetched.

import { make } from "./dom.js";

const DEEPEST = 8;
const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/;
const RULE = /^ {0,3}([-*_])(?: ?\1){2,}\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
// Spans are bounded, so that stray marks cannot make a long reply slow to draw.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-\/:-@\[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
    /!?\[(?<label>[^\[\]]{0,300})\]\((?<target>(?:[^\s()]|\([^\s()]*\)){1,2000})\)/,
    /(?<url>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?'"*)\]])/,
    /\*\*(?<strong>\S.{0,999}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,999}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,999}?)(?<![\s*_])\k<mark>(?![\w*])/,
  ].map((each) => each.source).join("|"),
  "gs",
);

export function markdown(text) {
  return blocks(text.replaceAll("\t", "    ").split(/\r?\n/), 0);
}

function blocks(lines, depth) {
  if (depth > DEEPEST) return [make("p", lines.join("\n"))];
  const nodes = [];
  let at = 0;
  const takeWhile = (wanted) => {
    const start = at;
    while (at < lines.length && wanted(lines[at])) at++;
    return lines.slice(start, at);
  };
  const atTable = () => lines[at].includes("|") && isTableRule(lines[at + 1] ?? "");
  while (at < lines.length) {
    const line = lines[at];
    let match;
    if (!line.trim()) {
      at++;
    } else if ((match = FENCE.exec(line))) {
      at++;
      const code = takeWhile((each) => !each.trim().startsWith(match[1]));
      at++;
      nodes.push(make("pre", code.join("\n")));
    } else if ((match = HEADING.exec(line))) {
      at++;
      nodes.push(make(`h${Math.min(6, match[1].length + 1)}`, ...inline(match[2])));
    } else if (RULE.test(line)) {
      at++;
      nodes.push(make("hr"));
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""));
      nodes.push(make("blockquote", ...blocks(quoted, depth + 1)));
    } else if ((match = ITEM.exec(line))) {
      const [, indent, number] = match;
      const list = number ? Object.assign(make("ol"), { start: Number(number) }) : make("ul");
      while ((match = ITEM.exec(lines[at] ?? "")) && !match[2] === !number) {
        const first = lines[at++].slice(match[0].length);
        const margin = new RegExp(`^ {0,${match[0].length}}`);
        const rest = takeWhile((each) => !each.trim() || each.startsWith(`${indent}  `));
        const content = [first, ...rest.map((each) => each.replace(margin, ""))];
        list.append(make("li", ...blocks(content, depth + 1)));
      }
      nodes.push(list);
    } else if (atTable()) {
      nodes.push(table(takeWhile((each) => each.includes("|")).map(cells)));
    } else {
      at++;
      const starts = (each) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(each));
      const rest = takeWhile((each) => each.trim() && !starts(each) && !atTable());
      nodes.push(make("p", ...inline([line, ...rest].join("\n"))));
    }
  }
  return nodes;
}

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function isTableRule(line) {
  return line.includes("|") && cells(line).every((cell) => /^:?-+:?$/.test(cell));
}

function table([head, rule, ...body]) {
  const aligned = rule.map((cell) => (/^:.*:$/.test(cell) ? ".centre" : /:$/.test(cell) ? ".right" : ""));
  const row = (tag, texts) =>
    make("tr", ...texts.map((text, column) => make(tag + (aligned[column] ?? ""), ...inline(text))));
  const rows = make("tbody", ...body.map((texts) => row("td", texts)));
  return make("div.table", make("table", make("thead", row("th", head)), rows));
}

function inline(text, depth = 0) {
  if (depth > DEEPEST) return [text];
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(done, match.index), span(match.groups, depth + 1));
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)];
}

function span({ escaped, code, label, target, url, strong, del, em }, depth) {
  if (escaped) return escaped;
  if (code) return make("code", code);
  if (url || target) return link(url ?? target, label || url || target);
  return make(strong ? "strong" : del ? "del" : "em", ...inline(strong ?? del ?? em, depth));
}

function link(target, label) {
  if (/^https?:\/\//i.test(target)) {
    const attributes = { href: target, title: target, target: "_blank", rel: "noopener noreferrer" };
    return Object.assign(make("a", label), attributes);
  }
  return target.includes(":") ? label : fileLink(target, label);
}

/** Downloads a workspace file. The page listens for clicks on these. */
export function fileLink(path, label = path) {
  const element = Object.assign(make("button.link", label), { type: "button", title: `Download ${path}` });
  element.dataset.file = path;
  return element;
}
