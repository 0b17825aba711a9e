// How to configure and start each real host, and how its model calls a tool.
// `servers` maps a name to its command line. The `hidden` tool of `probe` is turned off by the host's own list.

import { join } from "node:path";

const installed = (...parts) => join(import.meta.dirname, "node_modules", ...parts);
const entries = (servers, entry) => Object.fromEntries(Object.entries(servers).map(([name, line]) => [name, entry(line, name)]));
const pretty = (value) => JSON.stringify(value, null, 2);

const claude = {
  name: "claude-code",
  files: (servers) => ({
    ".claude.json": pretty({ mcpServers: entries(servers, ([command, ...args]) => ({ command, args })) }),
    ".claude/settings.json": pretty({ permissions: { deny: ["mcp__probe__hidden"], allow: ["mcp__probe", "mcp__everything", "mcp__ctxtax"] } }),
  }),
  env: {
    ANTHROPIC_API_KEY: "dummy",
    // So that the first turn has every server.
    MCP_CONNECTION_NONBLOCKING: "false",
    MCP_CONNECT_TIMEOUT_MS: "60000",
    CLAUDE_CODE_MCP_STARTUP_WAIT_MS: "60000",
    DISABLE_TELEMETRY: "1",
    DISABLE_ERROR_REPORTING: "1",
    DISABLE_AUTOUPDATER: "1",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
  },
  baseUrl: "ANTHROPIC_BASE_URL",
  command: [installed("@anthropic-ai/claude-code-linux-x64/claude"), "-p", "go"],
  call: (server, tool, input) => ({ name: `mcp__${server}__${tool}`, input }),
};

export const codex = (model) => ({
  name: "codex",
  files: (servers, url) => ({
    ".codex/config.toml": [
      `model_provider = "mock"\n${model ? `model = "${model}"` : ""}\ncheck_for_update_on_startup = false`,
      "[analytics]\nenabled = false\n[feedback]\nenabled = false",
      `[model_providers.mock]\nname = "mock"\nbase_url = "${url}/v1"\nenv_key = "MOCK_KEY"\nwire_api = "responses"`,
      ...Object.entries(servers).map(
        ([name, [command, ...args]]) =>
          `[mcp_servers.${name}]\ncommand = "${command}"\nargs = ${JSON.stringify(args)}\nrequired = true\n` +
          `default_tools_approval_mode = "approve"\n${name === "probe" ? 'disabled_tools = ["hidden"]\n' : ""}`,
      ),
    ].join("\n"),
  }),
  env: { MOCK_KEY: "dummy" },
  command: [process.execPath, installed("@openai/codex/bin/codex.js"), "exec", "--skip-git-repo-check", "go"],
  call: (server, name, input) =>
    model
      ? { namespace: `mcp__${server}`, name, input }
      : { item: { type: "custom_tool_call", name: "exec", input: `text(await tools.mcp__${server}__${name}(${JSON.stringify(input)}))` } },
});

const gemini = {
  name: "gemini-cli",
  files: (servers) => ({
    ".gemini/settings.json": pretty({
      privacy: { usageStatisticsEnabled: false },
      telemetry: { enabled: false },
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
      mcpServers: entries(servers, ([command, ...args], name) => ({ command, args, trust: true, ...(name === "probe" && { excludeTools: ["hidden"] }) })),
    }),
  }),
  env: { GEMINI_API_KEY: "dummy", GEMINI_CLI_TRUST_WORKSPACE: "true" },
  baseUrl: "GOOGLE_GEMINI_BASE_URL",
  command: [process.execPath, installed("@google/gemini-cli/bundle/gemini.js"), "-m", "gemini-3.8-flash", "-p", "go"],
  call: (server, tool, input) => ({ name: `mcp_${server}_${tool}`, input }),
};

const opencode = (provider, model, path, settings = {}) => ({
  name: "opencode",
  files: (servers, url) => ({
    ".config/opencode/opencode.json": pretty({
      autoupdate: false,
      share: "disabled",
      model: `${provider}/${model}`,
      provider: { [provider]: { ...settings, options: { baseURL: url + path, apiKey: "dummy" } } },
      tools: { probe_hidden: false },
      mcp: entries(servers, (command) => ({ type: "local", command })),
    }),
  }),
  env: Object.fromEntries(["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"].map((it) => [`OPENCODE_DISABLE_${it}`, "1"])),
  command: [installed("opencode-linux-x64/bin/opencode"), "run", "go"],
  logsSideRequests: false,
  call: (server, tool, input) => ({ name: `${server}_${tool}`, input }),
});

export const hosts = {
  "claude-code": claude,
  "claude-code-undeferred": { ...claude, env: { ...claude.env, ENABLE_TOOL_SEARCH: "false" } },
  codex: codex(),
  "codex-undeferred": codex("mock-model"),
  "gemini-cli": gemini,
  opencode: opencode("anthropic", "claude-sonnet-4-5", "/v1"),
  "opencode-chat": opencode("local", "mock", "/v1", { npm: "@ai-sdk/openai-compatible", models: { mock: {} } }),
  "opencode-responses": opencode("openai", "gpt-5", "/v1"),
  "opencode-gemini": opencode("google", "gemini-2.5-flash", "/v1beta"),
};
