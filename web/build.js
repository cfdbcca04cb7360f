// Bundles libraries.js into the page's folder, beside the licence of each package in it.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const vendor = "../src/midstream/apps/server/page/vendor";
const { metafile } = await build({
  entryPoints: ["libraries.js"],
  outfile: `${vendor}/libraries.js`,
  banner: { js: "// @ts-nocheck\n// Built by web/build.js. The licences are in LICENSES.txt." },
  bundle: true,
  format: "esm",
  legalComments: "none",
  metafile: true,
  minify: true,
});
const folders = Object.keys(metafile.inputs).flatMap((path) => path.match(/.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []);
const notices = [...new Set(folders)].sort().map((folder) => {
  const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  return `# ${name} ${version}\n\n${readFileSync(`${folder}/${file}`, "utf8").trim()}\n`;
});
writeFileSync(`${vendor}/LICENSES.txt`, notices.join("\n"));
