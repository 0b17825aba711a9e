// The suite's checks pass for a scripted solution and fail for none, and a real framework is benchmarked.
// SUITE_FLAGS chooses other modes; `--filter both` is all of them, which takes a quarter of an hour.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { checkRecipe } from "./recipes.js";
import { ctxtax, here, python, scratch } from "./support.js";

function runSuite(t, command, flags) {
  const { home, env } = scratch(t);
  writeFileSync(join(home, "agent.toml"), `[agent]\ncommand = ${JSON.stringify(command)}`);
  const args = ["--json", "--agent", join(home, "agent.toml"), "--repeats", "1", "--jobs", "3", ...flags];
  const { stdout, stderr } = spawnSync(here("../../scenarios/suite/run.sh"), args, { env: { ...env, CTXTAX_BIN: ctxtax }, encoding: "utf8", maxBuffer: 1 << 26 });
  assert.ok(stdout, stderr);
  return JSON.parse(stdout).scenarios[0].runs.flatMap(({ mode, filter, tasks }) => tasks.map((task) => ({ mode, filter, ...task })));
}

test("every task fails when nothing is done", (t) => {
  const outcomes = runSuite(t, ["true"], ["--mode", "always-on", "--filter", "without"]);
  assert.equal(outcomes.length, 31);
  for (const { reason } of outcomes) assert.match(reason, /its check exited with 1: not as it should be/);
});

test("every task has a solution", { timeout: Infinity }, (t) => {
  const flags = (process.env.SUITE_FLAGS ?? "--mode code --filter with").split(" ");
  const outcomes = runSuite(t, [process.execPath, here("suite-agent.js")], flags);
  assert.ok(outcomes.length >= 62);
  assert.deepEqual(outcomes.filter(({ outcome }) => outcome !== "passed"), []);
});

test("the OpenAI Agents SDK is worse in the lean modes only if its model cannot use them", async (t) => {
  const { home, env } = scratch(t);
  await checkRecipe(here("../../scenarios/agents/openai-agents.toml"), "gpt-5", "/v1", home, { ...env, PATH: `${dirname(python)}:${env.PATH}` });
});
