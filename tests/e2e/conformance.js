// Running the official conformance suite, and reading its verdicts.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, readdirSync } from "node:fs";
import { dirname, join, relative } from "node:path";

import { here, npmServer } from "./support.js";

/** The scenarios that a revision requires of a `role`. */
function required(role, revision) {
  const text = readFileSync(here("node_modules/@modelcontextprotocol/conformance/requirements", `${revision}.yaml`), "utf8");
  const section = text.split(/^(?=\w+:)/m).find((part) => part.startsWith(`${role}:`));
  return [...section.matchAll(/^ +- +(\S+)/gm)].map((match) => match[1]);
}

/** Returns how many scenarios are required, and the failed checks of those that did not pass. */
export async function runSuite(t, role, revision, args, { home, env }) {
  const output = join(home, `results-${revision}`);
  const suite = [npmServer("conformance"), role, ...args, "--requirements", revision, "-o", output];
  await once(spawn(process.execPath, suite, { env, cwd: home, stdio: "ignore" }), "exit");

  const checks = new Map();
  for (const file of readdirSync(output, { recursive: true }).filter((name) => name.endsWith("checks.json"))) {
    const scenario = relative(".", dirname(file)).replace(/^server-/, "").replace(/-\d{4}-\d\d-\d\dT.*$/, "");
    checks.set(scenario, JSON.parse(readFileSync(join(output, file), "utf8")));
  }
  const scenarios = required(role, revision);
  const failures = {};
  for (const scenario of scenarios) {
    const ran = checks.get(scenario) ?? [{ status: "FAILURE", id: "did-not-run" }];
    const failed = ran.filter((check) => check.status === "FAILURE");
    if (failed.length > 0) failures[scenario] = failed.map((check) => `${check.id}: ${check.errorMessage ?? check.description}`);
  }
  t.diagnostic(`${scenarios.length - Object.keys(failures).length}/${scenarios.length} scenarios pass`);
  return { total: scenarios.length, failures };
}
