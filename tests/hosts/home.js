// A scratch home for one real host and its mock API.

import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";

import { ctxtax } from "../e2e/support.js";

const encoding = createRequire(import.meta.resolve("../e2e/"))("js-tiktoken").getEncoding("o200k_base");
export const tokens = (text) => encoding.encode(text, "all").length;

/** `work` gets the folder, and functions that run ctxtax and any other program in its `project`. */
export async function inHome(host, api, files, work) {
  const home = mkdtempSync(join(tmpdir(), "ctxtax-host-"));
  for (const [name, text] of Object.entries({ ...host.files({}, api.url), ...files })) {
    mkdirSync(dirname(join(home, name)), { recursive: true });
    writeFileSync(join(home, name), text);
  }
  const env = { PATH: process.env.PATH, HOME: home, PWD: join(home, "project"), ...host.env, ...(host.baseUrl && { [host.baseUrl]: api.url }) };
  const start = async (program, ...args) => {
    const running = promisify(execFile)(program, args, { env, cwd: env.PWD, timeout: 240_000, maxBuffer: 1 << 28 });
    running.child.stdin.end();
    return (await running).stdout;
  };
  try {
    await work({ home, start, run: (...args) => start(ctxtax, ...args) });
  } finally {
    api.close();
    if (process.env.KEEP) writeFileSync(join(home, "requests.json"), JSON.stringify(api.turns));
    else rmSync(home, { recursive: true, force: true });
  }
}
