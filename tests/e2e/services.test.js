// The guide for agent services, with both frameworks and a real Prometheus.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";

import { mockApi } from "../hosts/mock-api.js";
import { startPrometheus } from "./prometheus.js";
import { eventually, here, json, listeningProxy, npmServer, python, scratch } from "./support.js";

/** It calls the agent's own tool, then one of MCP's, and then answers. */
function model({ messages, tools }) {
  const call = { name: "echo", input: { message: messages.find(({ role }) => role === "user").content } };
  const isListed = tools.some((tool) => tool.function.name === call.name);
  const steps = [{ name: "opening_hours", input: {} }, isListed ? call : { name: "call_tool", input: { name: call.name, arguments: call.input } }];
  return steps[messages.filter(({ role }) => role === "tool").length] ?? { text: JSON.stringify(messages.at(-1).content) };
}

for (const [service, host] of [["support", "openai-agents"], ["billing", "pydantic-ai"]]) {
  test(`${host} has 40 conversations at once, each under its service and mode`, async (t) => {
    const [place, api] = [scratch(t), await mockApi(model)];
    t.after(api.close);
    const config = join(place.home, "mcp.json");
    writeFileSync(config, JSON.stringify({ mcpServers: { everything: { command: process.execPath, args: [npmServer("server-everything")] } } }));
    const origin = await listeningProxy(t, ["--config", config, "--upstream", api.url], place.env);
    const query = await startPrometheus(t, place, origin);

    const serve = async (mode) => {
      const env = { ...place.env, OPENAI_API_KEY: "dummy", OPENAI_BASE_URL: `${origin}/@${service}/v1`, MCP_URL: `${origin}/@${service}/mcp/${mode}` };
      const prompts = Array.from({ length: 20 }, (_, number) => `order ${number % 10}`);
      const { stdout } = await promisify(execFile)(python, [here(`../../examples/services/${service}_agent.py`), ...prompts], { env });
      assert.equal(stdout.match(/Echo: order/g).length, 20);
    };
    await Promise.all(["always-on", "deferred"].map(serve));

    for (const mode of ["always-on", "deferred"]) {
      const labels = `{service="${service}",host="${host}",mode="${mode}"}`;
      await eventually(async () => assert.deepEqual([await query(`ctxtax_conversations_total${labels}`), await query(`ctxtax_turns_total${labels}`)], [[20], [60]]));
    }
    assert.deepEqual([await query("sum(ctxtax_conversations_total)"), await query("sum(ctxtax_turns_total)")], [[40], [120]]);
    const report = json(["report"], place.env);
    assert.deepEqual(report.by_service.map(({ name, conversations, turns }) => [name, conversations, turns]), [[service, 40, 120]]);
    assert.deepEqual(report.conversations.map(({ turns }) => turns.length), Array(40).fill(3));
    assert.equal(report.by_part.find(({ name }) => name === "opening_hours").server, null);
    assert.deepEqual(report.by_tool.filter(({ calls }) => calls > 0).map(({ server, name, calls }) => [server, name, calls]), [["everything", "echo", 40]]);
  });
}
