// Checks that the real LiteLLM, Claude Code and Codex report to a dashboard that is killed meanwhile.
// Start it with run.sh.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { ctxtax, eventually, freePort } from "../e2e/support.js";
import { inHome } from "./home.js";
import { hosts } from "./hosts.js";
import { mockApi } from "./mock-api.js";

const [SECRET, TOKEN] = ["planted-5ecret", "collector-0123456789"];
const GATEWAY_KEY = `sk-${randomUUID()}`;
const CALLERS = `[teams.infra]\npermissions = ["ingest"]\n[callers.collector]\ntoken = "${TOKEN}"\nteam = "infra"\n`;
const litellm = process.env.LITELLM ?? join(import.meta.dirname, ".tools/litellm/bin/litellm");

/** The dashboard keeps its port and its ledger when it is killed. */
function dashboardIn(home, port) {
  writeFileSync(join(home, "fleet.toml"), CALLERS);
  const start = () => spawn(ctxtax, ["dashboard", "--listen", port, "--config", "fleet.toml"], { cwd: home, env: { HOME: home }, stdio: "ignore" });
  let process = start();
  const stop = () => (process.kill("SIGKILL"), once(process, "exit"));
  const isUp = () => eventually(() => fetch(`http://127.0.0.1:${port}/healthz`));
  return { stop, isUp, restart: async () => { await stop(); process = start(); } };
}

async function startLitellm(home, api, origin) {
  const port = await freePort();
  const settings = {
    model_list: [{ model_name: "team-default", litellm_params: { model: "anthropic/claude-sonnet-4-5", api_base: api.url, api_key: "dummy" } }],
    litellm_settings: { callbacks: ["ctxtax"] },
    callback_settings: { ctxtax: { callback_type: "generic_api", endpoint: `${origin}/v1/litellm`, headers: { Authorization: `Bearer ${TOKEN}` }, max_retries: 5, retry_delay: 1 } },
  };
  writeFileSync(join(home, "litellm.yaml"), JSON.stringify(settings));
  const env = { PATH: process.env.PATH, HOME: home, LITELLM_MASTER_KEY: GATEWAY_KEY, LITELLM_LOCAL_MODEL_COST_MAP: "True", DEFAULT_FLUSH_INTERVAL_SECONDS: "1" };
  const gateway = spawn(litellm, ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", String(port)], { cwd: home, env, stdio: "ignore" });
  await eventually(() => fetch(`http://127.0.0.1:${port}/health/liveliness`));
  return { url: `http://127.0.0.1:${port}`, stop: () => gateway.kill("SIGKILL") };
}

const shell = `echo ${SECRET}; seq 2000; sleep 2`;
const claude = { host: hosts["claude-code"], call: { name: "Bash", input: { command: shell } }, flags: ["--allowedTools", "Bash"] };
const telemetry = (origin) => ({
  CLAUDE_CODE_ENABLE_TELEMETRY: "1",
  OTEL_LOGS_EXPORTER: "otlp",
  OTEL_EXPORTER_OTLP_PROTOCOL: "http/protobuf",
  OTEL_EXPORTER_OTLP_ENDPOINT: origin,
  OTEL_EXPORTER_OTLP_HEADERS: `Authorization=Bearer ${TOKEN}`,
  OTEL_LOG_TOOL_DETAILS: "1",
  OTEL_LOGS_EXPORT_INTERVAL: "500",
});

const cases = {
  "claude-code": { ...claude, env: telemetry },
  codex: {
    host: hosts["codex-undeferred"],
    call: { name: "exec_command", input: { cmd: shell } },
    flags: ["--dangerously-bypass-approvals-and-sandbox"],
    settings: (origin) => `\n[otel.exporter.otlp-http]\nendpoint = "${origin}/v1/logs"\nprotocol = "binary"\nheaders = { Authorization = "Bearer ${TOKEN}" }\n`,
  },
  litellm: { ...claude, hasGateway: true, flags: [...claude.flags, "--model", "team-default"] },
  "litellm-and-telemetry": { ...claude, hasGateway: true, env: telemetry, flags: [...claude.flags, "--model", "team-default"] },
};

async function check(name, { host, call, flags, env, settings, hasGateway }) {
  const port = String(await freePort());
  const origin = `http://127.0.0.1:${port}`;
  const api = await mockApi([call, call, call, call, { text: "Done." }]);
  const files = { "project/README": "", ...(settings && { ".codex/config.toml": host.files({}, api.url)[".codex/config.toml"] + settings(origin) }) };
  await inHome({ ...host, env: { ...host.env, ...env?.(origin) } }, api, files, async ({ home, start, run }) => {
    const dashboard = dashboardIn(home, port);
    const gateway = hasGateway && (await startLitellm(home, api, origin));
    try {
      await dashboard.isUp();
      const working = start("env", ...(gateway ? [`ANTHROPIC_BASE_URL=${gateway.url}`, `ANTHROPIC_API_KEY=${GATEWAY_KEY}`] : []), ...host.command, ...flags);
      await eventually(() => assert.ok(api.turns.length >= 2));
      // Codex sends no export again, so the dashboard is away only while the shell sleeps.
      await sleep(1100);
      await dashboard.restart();
      await working;
      const sent = [...api.turns, ...api.sideRequests];
      const report = await eventually(async () => {
        const report = JSON.parse(await run("report", "--json"));
        const inputs = report.conversations.flatMap(({ turns }) => turns.map(({ usage }) => usage.input));
        assert.deepEqual(inputs.sort(), sent.map(({ input }) => input).sort());
        return report;
      });
      const tokensOf = (wanted) => report.by_part.filter(({ kind }) => kind === wanted).reduce((sum, { tokens }) => sum + tokens, 0);
      console.log(`| ${name} | ${report.turns} turns | ${report.by_model.map(({ name }) => name)} | results ${tokensOf("result")} | unexplained ${tokensOf("unexplained")} |`);
      assert.equal(report.conversations.filter(({ kind }) => kind === "main").length, 1);
      assert.ok(tokensOf("result") > 4 * tokensOf("unexplained"));
      const stored = join(home, ".local/share/ctxtax");
      for (const file of readdirSync(stored, { recursive: true, withFileTypes: true }).filter((it) => it.isFile())) {
        assert.ok(!readFileSync(join(file.parentPath, file.name)).includes(SECRET), file.name);
      }
    } finally {
      if (gateway) gateway.stop();
      await dashboard.stop();
    }
  });
}

const chosen = process.argv.slice(2);
for (const [name, setUp] of Object.entries(cases)) {
  if (chosen.length === 0 || chosen.includes(name)) await check(name, setUp);
}
