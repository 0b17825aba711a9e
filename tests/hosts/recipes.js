// Checks the recipes of `bench --agent` with the real hosts. Start it with run.sh.

import { mkdirSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { checkRecipe } from "../e2e/recipes.js";
import { hosts } from "./hosts.js";

const recipes = {
  "claude-code": { program: "claude", model: "claude-sonnet-4-5", path: "" },
  codex: { program: "codex", model: "gpt-5", path: "/v1" },
  opencode: { program: "opencode", model: "gpt-5", path: "/v1" },
};

const chosen = process.argv.slice(2);
for (const [name, { program, model, path }] of Object.entries(recipes)) {
  if (chosen.length > 0 && !chosen.includes(name)) continue;
  const home = mkdtempSync(join(tmpdir(), "ctxtax-host-"));
  mkdirSync(join(home, "bin"));
  symlinkSync(hosts[name].command.find((word) => word.includes("node_modules")), join(home, "bin", program));
  try {
    await checkRecipe(name, model, path, home, { ...hosts[name].env, HOME: home, PATH: `${join(home, "bin")}:${process.env.PATH}` });
    console.log(`${name} is worse in the lean modes only where its model cannot use them`);
  } finally {
    rmSync(home, { recursive: true, force: true });
  }
}
