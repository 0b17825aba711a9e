// Benchmarks a real agent in three modes, against a mock model that can use meta-tools and one that cannot.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

import { mockApi } from "../hosts/mock-api.js";
import { ctxtax, npmServer } from "./support.js";

const WORDS = ["amber", "birch", "cedar", "dune"];

/** It writes the word of its prompt to a file, and then ends. */
const model = (canUseMetaTools) => (body, hasTools) => {
  const said = JSON.stringify(body.messages ?? body.input);
  const call = { name: "write_file", input: { path: "word.txt", content: said.match(/the word (\w+)/)?.[1] } };
  if (!hasTools || /tool_result|"role":"tool"|_call_output/.test(said)) return { text: "Done." };
  const tools = body.tools.flatMap((tool) => tool.tools?.map(({ name }) => ({ name, namespace: tool.name })) ?? [{ name: tool.function?.name ?? tool.name ?? "" }]);
  const [direct, meta] = [call.name, "call_tool"].map((wanted) => tools.find(({ name }) => name.endsWith(wanted)));
  if (direct) return { ...direct, input: call.input };
  return canUseMetaTools ? { ...meta, input: { name: call.name, arguments: call.input } } : { text: "I have no such tool." };
};

export async function checkRecipe(recipe, modelName, path, home, env) {
  const tasks = WORDS.map((word) => `[[tasks]]\nname = "${word}"\nprompt = "Write the word ${word} to word.txt"\ncheck = ["grep", "-q", "${word}", "word.txt"]`);
  const server = `[servers.files]\ncommand = ${JSON.stringify(process.execPath)}\nargs = ${JSON.stringify([npmServer("server-filesystem"), "."])}`;
  writeFileSync(join(home, "words.toml"), [server, ...tasks].join("\n"));
  for (const canUseMetaTools of [true, false]) {
    const api = await mockApi(model(canUseMetaTools));
    const flags = ["--agent", recipe, "--model-url", api.url + path, "--model", modelName, "--mode", "deferred,search", "--filter", "without", "--repeats", "1", "--jobs", "2"];
    const running = promisify(execFile)(ctxtax, ["bench", "words.toml", "--json", ...flags], { env: { ...env, CTXTAX_MODEL_KEY: "dummy" }, cwd: home });
    const { stdout, stderr, code = 0 } = await running.catch((error) => error).finally(api.close);
    assert.ok(stdout, stderr);
    const [{ runs, comparisons }] = JSON.parse(stdout).scenarios;
    const reasons = JSON.stringify(runs.flatMap(({ tasks }) => tasks.map(({ reason }) => reason)));
    assert.deepEqual(runs.map(({ model }) => model.successes), canUseMetaTools ? [4, 4, 4] : [4, 0, 0], reasons);
    assert.deepEqual([code, ...comparisons.map(({ verdict }) => verdict === "worse")], canUseMetaTools ? [0, false, false] : [1, true, true]);
    const sum = (figures) => figures.reduce((all, figure) => all + figure);
    assert.equal(sum(runs.map(({ model }) => model.usage.input)), sum([...api.turns, ...api.sideRequests].map(({ input }) => input)));
    assert.ok(runs.every(({ is_bill_modelled, bill_usd }) => !is_bill_modelled && bill_usd > 0));
  }
}
