// Running the real binary and real servers, each in a scratch home on loopback.

import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

export const here = (...parts) => join(import.meta.dirname, ...parts);
export const ctxtax = process.env.CTXTAX_BIN ?? here("../../target/debug/ctxtax");
export const python = here(".tools/venv/bin/python");
export const npmServer = (name) => here("node_modules/@modelcontextprotocol", name, "dist/index.js");

export function scratch(t) {
  const home = mkdtempSync(join(tmpdir(), "ctxtax-e2e-"));
  // Hooks run in the order given, and processes that use this folder are stopped in later ones.
  t.after(() => process.once("exit", () => rmSync(home, { recursive: true, force: true })));
  return { home, env: { HOME: home, CTXTAX_SYSTEM_ROOT: home, PATH: process.env.PATH } };
}

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

export async function eventually(check) {
  for (let attempt = 0; ; attempt++) {
    try {
      return await check();
    } catch (error) {
      if (attempt === 600) throw error;
      await sleep(100);
    }
  }
}

/** Starts a program that listens on `port`, and stops it when the test ends. */
export async function serve(t, port, command, args, env) {
  const child = spawn(command, args, { env, stdio: "ignore" });
  const exited = once(child, "exit");
  t.after(async () => {
    child.kill();
    setTimeout(() => child.kill("SIGKILL"), 5000).unref();
    await exited;
  });
  await eventually(() => fetch(`http://127.0.0.1:${port}/healthz`));
  return `http://127.0.0.1:${port}`;
}

export async function listeningProxy(t, args, env) {
  const port = await freePort();
  return serve(t, port, ctxtax, ["proxy", "--listen", String(port), ...args], env);
}

export function json(args, env) {
  const { status, stdout, stderr } = spawnSync(ctxtax, ["--json", ...args], { env, encoding: "utf8", maxBuffer: Infinity });
  if (status !== 0) throw new Error(`ctxtax ${args[0]} exited with ${status}: ${stderr}${stdout}`);
  return JSON.parse(stdout);
}

export async function connect(t, args, env, client = new Client({ name: "e2e-host", version: "1.0.0" })) {
  const transport = new StdioClientTransport({ command: ctxtax, args: ["proxy", ...args], env, stderr: "ignore" });
  await client.connect(transport);
  t.after(() => client.close());
  return client;
}

export async function dashboard(t, args, env) {
  const port = await freePort();
  return serve(t, port, ctxtax, ["dashboard", "--listen", String(port), ...args], env);
}
