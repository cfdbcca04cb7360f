// What the page takes from npm. None of it is given HTML to parse, or asked to write any.

import bash from "highlight.js/lib/languages/bash";
import javascript from "highlight.js/lib/languages/javascript";
import json from "highlight.js/lib/languages/json";
import python from "highlight.js/lib/languages/python";
import sql from "highlight.js/lib/languages/sql";
import typescript from "highlight.js/lib/languages/typescript";
import { createLowlight } from "lowlight";

export { tex } from "@mdit/plugin-tex";
export { default as MarkdownIt } from "markdown-it";
export { default as temml } from "temml";
export const lowlight = createLowlight({ bash, javascript, json, python, sql, typescript });
