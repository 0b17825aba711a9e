// The official SDK clients, through the proxy, with real servers.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import * as modern from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";
import { getEncoding } from "js-tiktoken";

import { connect, eventually, freePort, here, json, listeningProxy, npmServer, python, scratch, serve } from "./support.js";

const encoding = getEncoding("o200k_base");
const count = (text) => encoding.encode(text, [], []).length;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const textOf = (result) => result.content.map((block) => block.text ?? "").join("\n");
const info = { name: "e2e-host", version: "1.0.0" };
const sampled = { role: "assistant", model: "mock", content: { type: "text", text: "a sampled answer" } };

function threeServers({ home, env }) {
  const repository = join(realpathSync(home), "repository");
  mkdirSync(repository);
  writeFileSync(join(repository, "notes.txt"), "Grüße, 世界! <|endoftext|>\n".repeat(200));
  const git = (...args) => execFileSync("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args], { cwd: repository, env });
  git("init", "--quiet", "--initial-branch=main");
  git("add", ".");
  git("commit", "--quiet", "--message", "Add notes");
  const mcpServers = {
    everything: { command: process.execPath, args: [npmServer("server-everything")] },
    files: { command: process.execPath, args: [npmServer("server-filesystem"), repository], disabled_tools: ["write_*", "move_file"] },
    git: { command: here(".tools/venv/bin/mcp-server-git"), args: ["--repository", repository] },
  };
  const config = join(home, "mcp.json");
  writeFileSync(config, JSON.stringify({ mcpServers }));
  return { config, repository };
}

test("three servers at once: the report and the metrics equal an independent count", async (t) => {
  const place = scratch(t);
  const { config, repository } = threeServers(place);
  const port = await freePort();
  const client = await connect(t, ["--config", config, "--metrics", String(port)], place.env);
  // The SDK's own parsing reorders keys, which would change the count.
  const { tools } = await client.request({ method: "tools/list" }, types.ResultSchema);
  const definitions = sum(tools.map(({ name, description, inputSchema }) => count(JSON.stringify({ name, description, inputSchema }))));
  const instructions = count(client.getInstructions());

  const script = [
    [1, "everything__echo", { message: "héllo" }, /héllo/],
    [2, "files__read_text_file", { path: join(repository, "notes.txt") }, /世界/],
    [2, "git__git_log", { repo_path: repository }, /Add notes/],
    [4, "everything__get-sum", { a: 2, b: 3 }, /5/],
  ];
  const added = await Promise.all(
    script.map(async ([turn, name, args, expected]) => {
      const result = await client.callTool({ name, arguments: args, _meta: { "ctxtax/turn": turn } });
      assert.match(textOf(result), expected);
      return { turn, arguments: count(JSON.stringify(args)), results: sum(result.content.map((block) => count(block.text))) };
    }),
  );
  const expected = [1, 2, 3, 4, 5].map((turn) => {
    const carried = (key) => sum(added.filter((call) => call.turn < turn).map((call) => call[key]));
    const parts = { definitions, instructions, arguments: carried("arguments"), results: carried("results") };
    return { ...parts, tax: sum(Object.values(parts)) };
  });
  const cumulative = sum(expected.map((turn) => turn.tax));

  const lines = (await (await fetch(`http://127.0.0.1:${port}/metrics`)).text()).split("\n");
  const metric = (pattern) => sum(lines.filter((line) => pattern.test(line)).map((line) => Number(line.split(" ").at(-1))));
  assert.equal(metric(/^ctxtax_tools\{state="enabled"/), tools.length);
  assert.equal(metric(/^ctxtax_tools\{state="disabled"/), 2);
  assert.equal(metric(/^ctxtax_definition_tokens\{/), definitions);
  assert.equal(metric(/^ctxtax_turns_total /), 5);
  assert.equal(metric(/^ctxtax_tax_tokens_total\{/), cumulative);
  assert.equal(metric(/^ctxtax_turn_tax_tokens_sum /), cumulative);
  assert.equal(metric(/^ctxtax_result_tokens_total\{.*"delivered"/), sum(added.map((call) => call.results)));

  await client.close();
  const report = await eventually(() => {
    const report = json(["report"], place.env);
    assert.equal(report.conversations[0].calls, script.length);
    return report;
  });
  assert.deepEqual(report.tools, { enabled: tools.length, total: tools.length + 2 });
  assert.equal(report.conversations[0].cumulative, cumulative);
  const keys = Object.keys(expected[0]);
  assert.deepEqual(report.conversations[0].turns.map((turn) => Object.fromEntries(keys.map((key) => [key, turn[key]]))), expected);
  assert.deepEqual(json(["measure", config], place.env).tools, report.tools);
});

test("three servers at once: every kind of message passes", async (t) => {
  const place = scratch(t);
  const { config, repository } = threeServers(place);
  const client = new Client(info, { capabilities: { sampling: {}, elicitation: {}, roots: { listChanged: true } } });
  const heard = [];
  client.fallbackNotificationHandler = async ({ method }) => heard.push(method);
  client.setRequestHandler(types.CreateMessageRequestSchema, () => sampled);
  client.setRequestHandler(types.ElicitRequestSchema, () => ({ action: "decline" }));
  client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots: [{ uri: `file://${repository}`, name: "the-root" }] }));
  await connect(t, ["--config", config], place.env, client);
  const call = (name, args = {}, options) => client.callTool({ name: `everything__${name}`, arguments: args }, undefined, options);

  assert.match(textOf(await call("trigger-sampling-request", { prompt: "hi" })), /a sampled answer/);
  assert.match(textOf(await call("trigger-elicitation-request")), /declined/);
  assert.match(textOf(await call("get-roots-list")), /the-root/);
  assert.ok((await call("get-tiny-image")).content.some((block) => block.type === "image"));
  const progress = [];
  await call("trigger-long-running-operation", { duration: 0.6, steps: 3 }, { onprogress: (step) => progress.push(step.progress) });
  assert.deepEqual(progress.slice(0, 2), [1, 2]);
  await assert.rejects(client.callTool({ name: "files__write_file", arguments: { path: "x", content: "" } }), /Unknown tool/);

  const { resources } = await client.listResources();
  assert.equal((await client.readResource({ uri: resources[0].uri })).contents[0].uri, resources[0].uri);
  const { resourceTemplates } = await client.listResourceTemplates();
  assert.ok((await client.readResource({ uri: resourceTemplates[0].uriTemplate.replace(/\{.*\}/, "7") })).contents[0].text.includes("7"));
  assert.ok((await client.listPrompts()).prompts.some((prompt) => prompt.name === "everything__simple-prompt"));
  assert.equal((await client.getPrompt({ name: "everything__simple-prompt" })).messages.length, 1);
  const completion = { ref: { type: "ref/prompt", name: "everything__completable-prompt" }, argument: { name: "department", value: "Eng" } };
  assert.deepEqual((await client.complete(completion)).completion.values, ["Engineering"]);

  await client.setLoggingLevel("debug");
  await client.subscribeResource({ uri: resources[0].uri });
  await call("toggle-subscriber-updates");
  await eventually(() => assert.ok(heard.includes("notifications/resources/updated") && heard.includes("notifications/message")));
});

test("a modern SDK host is asked by a legacy server", async (t) => {
  const { env } = scratch(t);
  const proxy = await listeningProxy(t, ["--", process.execPath, npmServer("server-everything")], env);
  const client = new modern.Client(info, { capabilities: { sampling: {}, elicitation: { form: {} } }, versionNegotiation: { mode: { pin: "2026-07-28" } } });
  client.setRequestHandler("sampling/createMessage", () => sampled);
  client.setRequestHandler("elicitation/create", () => ({ action: "decline" }));
  await client.connect(new modern.StreamableHTTPClientTransport(new URL(`${proxy}/mcp`)));
  t.after(() => client.close());

  assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
  assert.match(textOf(await client.callTool({ name: "trigger-sampling-request", arguments: { prompt: "hi" } })), /a sampled answer/);
  assert.match(textOf(await client.callTool({ name: "trigger-elicitation-request", arguments: {} })), /declined/);
});

test("a legacy SDK host is asked by a modern server", async (t) => {
  const { env } = scratch(t);
  const port = await freePort();
  const fixture = { ...env, PYTHONPATH: here(".tools/mcp/examples/servers/everything-server") };
  const upstream = await serve(t, port, python, ["-m", "mcp_everything_server", "--port", String(port)], fixture);
  const proxy = await listeningProxy(t, ["--url", `${upstream}/mcp`, "--protocol", "modern"], env);
  const client = new Client(info, { capabilities: { sampling: {}, elicitation: {}, roots: {} } });
  client.setRequestHandler(types.CreateMessageRequestSchema, () => sampled);
  client.setRequestHandler(types.ElicitRequestSchema, () => ({ action: "accept", content: { name: "the-name", color: "teal" } }));
  client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///the-root" }] }));
  await client.connect(new StreamableHTTPClientTransport(new URL(`${proxy}/mcp`)));
  t.after(() => client.close());
  const call = async (name) => textOf(await client.callTool({ name: `test_input_required_result_${name}`, arguments: {} }));

  assert.match(await call("elicitation"), /the-name/);
  assert.match(await call("sampling"), /a sampled answer/);
  assert.match(await call("list_roots"), /1 root/);
  assert.match(await call("multi_round"), /teal/);
});

test("a real server over HTTP+SSE is found, measured and called", async (t) => {
  const { env } = scratch(t);
  const port = await freePort();
  // It listens on every interface unless `listen` is given a host.
  const loopback = `data:text/javascript,import{Server as S}from"node:net";const l=S.prototype.listen;S.prototype.listen=function(p,c){return l.call(this,p,"127.0.0.1",c)}`;
  const upstream = await serve(t, port, process.execPath, ["--import", loopback, npmServer("server-everything"), "sse"], { ...env, PORT: String(port) });

  assert.equal(json(["measure", "--url", `${upstream}/sse`], env).definitions, 1084);
  const client = await connect(t, ["--url", `${upstream}/sse`], env);
  assert.match(textOf(await client.callTool({ name: "echo", arguments: { message: "over SSE" } })), /over SSE/);
});

test("a host that has only tools reads a templated resource", async (t) => {
  const client = await connect(t, ["--resource-tools", "--", process.execPath, npmServer("server-everything")], scratch(t).env);
  const call = (name, args) => client.callTool({ name, arguments: args });
  const read = async (uri) => (await call("read_resource", { uri })).content[0].resource;

  const [template] = textOf(await call("list_resources", { query: "dynamic text" })).match(/demo:\S*text\S*\{\w+\}/);
  const { text, mimeType } = await read(template.replace(/\{.*\}/, "7"));
  assert.match(text, /Resource 7: This is a plaintext resource/);
  assert.equal(mimeType, "text/plain");
  const link = (await call("get-resource-links", { count: 2 })).content.find((block) => block.uri?.includes("text"));
  assert.match((await read(link.uri)).text, /plaintext resource/);
});
