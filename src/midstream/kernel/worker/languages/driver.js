// Runs the statements that deno.py sends, in one lasting scope, and passes tool calls back.
import { AsyncLocalStorage } from "node:async_hooks";
import { Buffer } from "node:buffer";
import { statSync } from "node:fs";
import modules from "node:module";
import process from "node:process";
import { pathToFileURL } from "node:url";
import vm from "node:vm";

// The code may declare any of these names.
const { Array, Deno, Error, JSON, Map, Object, Promise, Set, String, console } = globalThis;
const { ArrayBuffer, Math, Reflect, SyntaxError, TypeError, URL, setImmediate } = globalThis;

const PROBE_MS = 5;
const MAX_STRIDE = 1 << 14;
const MAX_FRAMES = 8;
const MAX_SHAPES = 8;
const STOPPED = new Error("The statement was stopped.");

const commands = Deno.openSync(Deno.args[0]);
const reports = Deno.openSync(Deno.args[1], { write: true });
const stops = Deno.openSync(Deno.args[2]);
const folder = pathToFileURL(Deno.cwd() + "/").href;

const origin = new AsyncLocalStorage(); // The statement that set the running code off.
const stack = [];
const calls = new Map();
const scripts = new Map();
const blocks = new Map();
const declared = new Set();
const unhandled = new Map();
const hidden = new Map(); // What the tools have replaced among the globals.
const versions = new Map(); // Of each workspace module, when it was first imported.
let callCount = 0;

function send(message) {
  const data = Buffer.from(JSON.stringify(message, plain) + "\n");
  for (let at = 0; at < data.length; ) at += reports.writeSync(data.subarray(at));
}

// Stopping. The host has put `$ms.loop()` in each loop, and `$ms.resumed()` around each `await`.

let stride = 1, left = 1, probed = 0;
const now = performance.now.bind(performance);

function loop() {
  if (--left > 0) return;
  const run = stack.at(-1);
  if (run && stops.statSync().size > run.stops) {
    run.stopped = true;
    run.error ??= new Error();
  }
  stride = now() - probed < PROBE_MS ? Math.min(stride * 2, MAX_STRIDE) : (stride >> 2) + 1;
  probed = now();
  if (run?.stopped || origin.getStore()?.stopped) throw STOPPED;
  left = stride;
}

function resumed(value) {
  if (origin.getStore()?.stopped) throw STOPPED;
  return value;
}

function exported(module, from, names) {
  const name = names.find((name) => !(name in module));
  if (name) throw new SyntaxError(`The module ${from} has no export named '${name}'`);
  return module;
}

// Deno remembers each module, or that it was missing, so a changed file needs a new address.
function fresh(specifier) {
  if (!/^\.{0,2}\/[^?#]*$/.test(specifier)) return specifier;
  const url = new URL(specifier, folder);
  const stats = statSync(url, { throwIfNoEntry: false });
  const version = `${stats?.mtimeMs}-${stats?.size}`;
  if (!versions.has(url.href)) versions.set(url.href, version);
  return versions.get(url.href) === version ? specifier : `${specifier}?${version}`;
}

const named = (value, name) => Object.defineProperty(value, "name", { value: name });

// Tools

function plain(_, value) {
  if (value instanceof Promise) throw new TypeError("A promise is not a value. Await it first.");
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set || ArrayBuffer.isView(value)) return Array.from(value);
  return typeof value === "bigint" ? JSON.rawJSON(String(value)) : value;
}

function bind(name, parameters, values) {
  const last = values.at(-1);
  const keys = last?.constructor === Object ? Object.keys(last) : [];
  const free = parameters.slice(values.length - 1);
  const fitting = keys.filter((key) => free.includes(key)).length;
  const keywords = fitting && (fitting === keys.length || free.length > 1);
  const given = keywords || (!parameters.length && last?.constructor === Object) ? values.pop() : {};
  if (values.length > parameters.length) {
    const takes = `${name}(${parameters.join(", ")}) takes ${parameters.length}`;
    throw new TypeError(`${takes} positional arguments, but got ${values.length}`);
  }
  return { ...Object.fromEntries(values.map((value, i) => [parameters[i], value])), ...given };
}

function tool(name, parameters) {
  const call = (...values) =>
    new Promise((resolve, reject) => {
      resumed();
      const run = stack.includes(origin.getStore()) ? origin.getStore() : stack.at(-1);
      if (!run) throw new Error(`${name}() can only be called while a block is running.`);
      const id = ++callCount;
      send({ type: "call", run: run.run, id, name, arguments: bind(name, parameters, values) });
      calls.set(id, { run, resolve, reject, error: new Error() });
      run.calls++;
    });
  return named(call, name);
}

function answer({ id, value, kinds, message }) {
  const call = calls.get(id);
  if (!calls.delete(id)) return;
  if (kinds) {
    const frames = call.error.stack.replace(/.*/, "");
    const error = new (kinds[0] === "TypeError" ? TypeError : Error)(message);
    call.reject(Object.assign(error, { name: kinds[0], stack: `${kinds[0]}: ${message}${frames}` }));
    setImmediate(() => send({ type: "heard", run: call.run.run }));
  } else call.resolve(value);
  if (!--call.run.calls) call.run.settled?.();
}

function offer(tools) {
  for (const [name, descriptor] of hidden) {
    delete globalThis[name];
    if (descriptor) Object.defineProperty(globalThis, name, descriptor);
  }
  hidden.clear();
  for (const [name, parameters] of Object.entries(tools)) {
    hidden.set(name, Object.getOwnPropertyDescriptor(globalThis, name));
    Reflect.defineProperty(globalThis, name, { value: tool(name, parameters), configurable: true });
  }
}

// Errors

const clip = (text, size) => (text.length > size ? text.slice(0, size) + " ..." : text);

function frames(error) {
  const found = [];
  const pattern = /^ +at (?:async )?(?:(.+) \()?(file:\S+):(\d+):(\d+)\)?$/gm;
  for (const [, name, file, row, column] of String(error?.stack).matchAll(pattern)) {
    const script = scripts.get(file);
    if (script) {
      const mapped = script.map?.findEntry(row - 1, column - 1).originalLine;
      found.unshift({ script, name, index: mapped ?? row - 1 });
    } else if (file.startsWith(folder) && !file.includes("$deno$")) {
      found.unshift({ file: file.slice(folder.length).split("?")[0], name, index: row - 1 });
    }
  }
  return found;
}

function place({ script, file, name, index }, run) {
  const where = file ? ` of ${file}` : script.block === run.block ? "" : " of an earlier block";
  const text = script ? `: ${clip(script.lines[index]?.trim() ?? "", 200)}` : "";
  return `  line ${(script?.line ?? 1) + index}${where}${name ? `, in ${name}` : ""}${text}`;
}

function shapes(found) {
  const text = found.map(({ script, index }) => script?.lines[index] ?? "").reverse().join(" ");
  const names = [...new Set(text.match(/(?<![.\w$])[\w$]+/g))].filter((name) => declared.has(name));
  const options = { depth: 1, iterableLimit: 3, strAbbreviateSize: 80, breakLength: 1e9 };
  const pairs = names.map((name) => [name, vm.runInThisContext(name)]);
  const shown = pairs.filter(([, value]) => value !== undefined && typeof value !== "function");
  const shape = (value) => clip(Deno.inspect(value, options).replace(/\s*\n\s*/g, " "), 600);
  return Object.fromEntries(shown.slice(0, MAX_SHAPES).map(([k, value]) => [k, shape(value)]));
}

function explain(error, run) {
  const found = frames(error);
  if (!found.some(({ script }) => script?.block === run.block) && run.script) {
    found.unshift({ script: run.script, index: error instanceof SyntaxError ? run.broken ?? 0 : 0 });
  }
  const steps = [...new Set(found.map((frame) => place(frame, run)))];
  if (steps.length > MAX_FRAMES) steps.splice(MAX_FRAMES / 2, steps.length - MAX_FRAMES, "  ...");
  const trace = steps.length ? ["Traceback:", ...steps] : [];
  if (run.stopped) return { error: [...trace, "KeyboardInterrupt"].join("\n") };
  const summary = error instanceof Error ? `${error.name}: ${error.message}` : null;
  trace.push(clip(summary ?? `Uncaught ${Deno.inspect(error)}`, 1500));
  return { error: trace.join("\n"), shapes: shapes(found) };
}

// Statements

function compile(run) {
  const filename = `${folder}midstream-statement-${run.run}`;
  const script = (run.script = { block: run.block, line: run.line, lines: run.text.split("\n") });
  scripts.set(filename, script);
  let code = `(async () => {${run.code}\n})`;
  try {
    if (run.typed) {
      code = modules.stripTypeScriptTypes(code, { mode: "transform", sourceMap: true });
      const map = Buffer.from(code.slice(code.lastIndexOf(",") + 1), "base64");
      script.map = new modules.SourceMap(JSON.parse(map));
    }
    const importModuleDynamically = vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER;
    return vm.runInThisContext(code, { filename, importModuleDynamically });
  } catch (error) {
    throw ownSyntaxError(error, run);
  }
}

// Without the wrapping function, whose closing bracket would take the blame for an early end.
function ownSyntaxError(error, run) {
  if (run.typed) {
    const row = Number(/\.ts:(\d+):\d+$/.exec(error.message)?.[1] ?? 0);
    if (row > run.script.lines.length) return new SyntaxError("Unexpected end of input");
    if (row) run.broken = row - 1;
    return new SyntaxError(error.message.replace(/^SyntaxError: /, "").split("\n")[0]);
  }
  try {
    new vm.Script(`(async () => {${run.code}`);
  } catch (own) {
    return own;
  }
  return error;
}

const turn = () => new Promise((resolve) => setImmediate(resolve));

// Wait for the calls that the code did not await, and for those that their results lead to.
async function settle(run) {
  for (await turn(); run.calls; await turn()) {
    await new Promise((resolve) => (run.settled = resolve));
  }
}

async function execute(run) {
  blocks.delete(run.block);
  const statement = compile(run);
  if (run.refusal) throw new SyntaxError(run.refusal);
  if (run.broken !== null) {
    console.error(`[Line ${run.line + run.broken} has rare syntax, so names there may not last.]`);
  }
  for (const name of run.names.filter((name) => !declared.has(name))) {
    vm.runInThisContext(`let ${name}`);
    declared.add(name);
  }
  const [value] = (await statement()) ?? [];
  await settle(run);
  if (unhandled.has(value)) await value;
  blocks.set(run.block, { value, script: run.script });
}

async function finish(run) {
  const last = blocks.get(run.block);
  blocks.delete(run.block);
  run.script = last?.script;
  const value = await last?.value;
  await settle(run);
  for (const error of unhandled.values()) throw error;
  const quiet = value === undefined || value?.constructor?.name === "Timeout";
  if (!quiet && !run.stopped) console.log(Deno.inspect(value));
}

function end(run, status, error) {
  if (!stack.includes(run)) return;
  stack.splice(stack.indexOf(run), 1);
  let told = {};
  if (status === "failed") {
    try {
      told = explain(run.stopped ? run.error : error, run);
    } catch {
      told = { error: "The code threw a value that cannot be shown." };
    }
    // Nothing more of it may run, so its calls are never answered.
    run.stopped = true;
    for (const [id, call] of calls) if (call.run === run) calls.delete(id);
    blocks.delete(run.block);
    unhandled.clear();
  }
  if (stack.length) offer(stack.at(-1).tools);
  send({ type: "ended", run: run.run, status, error: "", shapes: {}, ...told });
}

function obey(message) {
  if (message.type === "answer") return answer(message);
  if (message.type === "stop") {
    const run = stack.find(({ run }) => run === message.run);
    if (!run) return;
    run.error ??= [...calls.values()].find((call) => call.run === run)?.error;
    run.stopped = true;
    return end(run, "failed");
  }
  const run = { ...message, calls: 0 };
  stack.push(run);
  offer(run.tools);
  stride = left = 1;
  origin
    .run(run, () => (run.type === "run" ? execute(run) : finish(run)))
    .then(() => end(run, run.stopped ? "failed" : "done"), (error) => end(run, "failed", error));
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason !== STOPPED) unhandled.set(event.promise, event.reason);
});
addEventListener("rejectionhandled", (event) => unhandled.delete(event.promise));
addEventListener("error", (event) => {
  event.preventDefault();
  if (event.error === STOPPED) return;
  if (stack.length) end(stack.at(-1), "failed", event.error);
  else console.error(explain(event.error, {}).error);
});

const exit = Deno.exit;
Deno.exit = process.exit = (code = 0) => {
  throw new Error(`The code tried to exit, with status ${code}.`);
};
Error.stackTraceLimit = 50;
globalThis.require = modules.createRequire(folder);
const meta = { main: true, url: `${folder}block`, dirname: Deno.cwd() };
globalThis.$ms = { loop, resumed, exported, fresh, named, meta };
vm.runInThisContext("const $ms = globalThis.$ms");
send({ type: "ready" });

let pending = "";
for await (const text of commands.readable.pipeThrough(new TextDecoderStream())) {
  const lines = text.split("\n");
  lines[0] = pending + lines[0];
  pending = lines.pop();
  for (const line of lines) obey(JSON.parse(line));
}
exit(0);
