// The deployment of docs/change/team-proxy.md: replicas behind nginx, on PostgreSQL.

import assert from "node:assert/strict";
import { execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

import { PASSWORD, startPostgres } from "./postgres.js";
import { ctxtax, dashboard, eventually, freePort, here, json, npmServer, scratch, serve } from "./support.js";

const manual = readFileSync(here("../../docs/change/team-proxy.md"), "utf8");
const example = (language) => manual.match(new RegExp(`\`\`\`${language}\n([^]*?)\`\`\``))[1];
const tokens = { SEARCH_BOT_TOKEN: "search-0123456789", PROMETHEUS_TOKEN: "prometheus-0123456789" };

/** Without affinity or TLS. */
async function startNginx(t, { home, env }, ports) {
  const port = await freePort();
  const site = example("nginx")
    .replace(/^ *(hash|ssl_).*\n/gm, "")
    .replace("443 ssl", `127.0.0.1:${port}`)
    .replace(/10\.0\.0\.(\d):8080/g, (_, number) => `127.0.0.1:${ports[number - 1]}`);
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`).join(" ");
  writeFileSync(join(home, "nginx.conf"), `daemon off; master_process off; pid nginx.pid; events {} http { access_log off; ${folders} ${site} }`);
  return serve(t, port, "nginx", ["-p", home, "-c", "nginx.conf", "-e", "nginx.log"], { ...env, PATH: `${env.PATH}:/usr/sbin` });
}

async function startTeam(t) {
  const [place, postgres] = [scratch(t), await startPostgres(t)];
  const [config, env] = [join(place.home, "ctxtax.toml"), { ...place.env, ...tokens, LEDGER_URL: postgres.verified() }];
  const server = `command = ${JSON.stringify(process.execPath)}\nargs = [${JSON.stringify(npmServer("server-everything"))}]\n`;
  writeFileSync(config, example("toml").replace(/^url = .*\nheaders.*\n/m, server).replace('drain_delay = "5s"', 'drain_delay = "1s"\nrequests_per_minute = 1000000'));
  const ports = [await freePort(), await freePort()];
  const startReplica = async (index) => {
    const HOME = join(place.home, `replica-${index}`);
    mkdirSync(HOME, { recursive: true });
    const child = spawn(ctxtax, ["proxy", "--config", config, "--listen", String(ports[index]), "--log-format", "json"], { env: { ...env, HOME }, stdio: ["ignore", "ignore", "pipe"] });
    const replica = { log: "", exited: once(child, "exit"), stop: () => child.kill() && replica.exited };
    child.stderr.on("data", (text) => (replica.log += text));
    t.after(() => child.kill("SIGINT") && replica.exited);
    await eventually(async () => assert.ok((await fetch(`http://127.0.0.1:${ports[index]}/readyz`)).ok));
    return replica;
  };
  const replicas = await Promise.all([0, 1].map(startReplica));
  const origin = await startNginx(t, place, ports);
  const connect = async (capabilities = {}) => {
    const client = new Client({ name: "e2e-host", version: "1" }, { capabilities, versionNegotiation: { mode: { pin: "2026-07-28" } } });
    const requestInit = { headers: { authorization: `Bearer ${tokens.SEARCH_BOT_TOKEN}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(`${origin}/mcp`), { requestInit }));
    t.after(() => client.close());
    return client;
  };
  return { config, env, postgres, replicas, startReplica, connect };
}

test("under load, restarts and an outage lose no call and no event, and double none", async (t) => {
  const { config, env, postgres, replicas, startReplica, connect } = await startTeam(t);
  const [made, refused] = [new Map(), []];
  let [isRunning, isOut] = [true, false];

  async function work(name) {
    const client = await connect();
    const call = (tool, args) => {
      made.set(name, (made.get(name) ?? 0) + 1);
      return client.callTool({ name: tool, arguments: args, _meta: { "ctxtax/conversation": name, "ctxtax/turn": made.get(name) } });
    };
    const run = (tool, args) => call("call_tool", { name: tool, arguments: args });
    const [message, whole] = ["many words ".repeat(3200), 3200 * 11 + "Echo: ".length];
    let handle;
    while (isRunning) {
      const wasOut = isOut;
      assert.equal((await run("echo", { message: name })).content[0].text, `Echo: ${name}`);
      assert.match((await run("trigger-long-running-operation", { duration: name === "slow" ? 3 : 0.05, steps: 1 })).content[0].text, /completed/);
      const large = await run("echo", { message });
      if (!large._meta?.["ctxtax/handle"]) assert.deepEqual([large.content[0].text.length, wasOut || isOut], [whole, true]);
      handle = large._meta?.["ctxtax/handle"] ?? handle;
      const { content, isError } = await call("query_result", { handle, js: "text.length" });
      if (isError) refused.push([wasOut || isOut, content[0].text]);
      else assert.equal(content[0].text, String(whole));
    }
  }

  async function disturb() {
    const restart = async (index) => {
      assert.deepEqual(await replicas[index].stop(), [0, null]);
      replicas[index] = await startReplica(index);
    };
    await eventually(() => assert.ok(made.size === 6 && Math.min(...made.values()) > 4));
    await restart(0);
    await sleep(2000);
    isOut = true;
    await postgres.stop();
    // This one leaves its events in the spool, for its successor.
    await Promise.all([sleep(10_000), sleep(3000).then(() => restart(1))]);
    await postgres.start();
    await eventually(() => replicas.forEach(({ log }) => assert.match(log, /being written again/)));
    await sleep(1000);
    isOut = false;
    await sleep(2000);
  }
  await Promise.all([...["a", "b", "c", "d", "e", "slow"].map(work), disturb().finally(() => (isRunning = false))]);
  await Promise.all(replicas.map((replica) => replica.stop()));

  assert.ok(refused.length > 0);
  for (const [wasOut, reason] of refused) assert.ok(wasOut && reason.startsWith("Held results cannot be read: "), reason);
  const report = json(["report", "--config", config], env);
  assert.deepEqual(new Map(report.conversations.map(({ id, calls }) => [id, calls])), made);
  for (const { turns, calls } of report.conversations) {
    assert.deepEqual([turns.length, new Set(turns.map((turn) => turn.definitions))], [calls + 1, new Set([turns[0].definitions])]);
  }
  assert.deepEqual(report.by_team.map(({ team, cumulative }) => [team, cumulative]), [["search", report.cumulative]]);
  const metrics = await fetch(`${await dashboard(t, ["--config", config], env)}/metrics`, { headers: { authorization: `Bearer ${tokens.PROMETHEUS_TOKEN}` } });
  assert.match(await metrics.text(), new RegExp(`^ctxtax_team_tax_tokens_total{team="search"} ${report.cumulative}$`, "m"));
  assert.equal(postgres.sql("SELECT string_agg(schemaname, ' ' ORDER BY tablename) FROM pg_tables WHERE tablename IN ('calls', 'held')"), "ctxtax ctxtax_held");
  for (const { log } of replicas) assert.ok(log.trim().split("\n").map(JSON.parse).length && !log.includes(encodeURIComponent(PASSWORD)));
  t.diagnostic(`${[...made.values()].reduce((sum, calls) => sum + calls)} calls, ${refused.length} queries refused during the outage`);
});

test("an SDK host's answer reaches the replica that asked, and no server sees a credential", async (t) => {
  const client = await (await startTeam(t)).connect({ elicitation: { form: {} } });
  client.setRequestHandler("elicitation/create", () => ({ action: "decline" }));
  const run = async (name) => (await client.callTool({ name: "call_tool", arguments: { name, arguments: {} } })).content.map(({ text }) => text).join();
  for (let round = 0; round < 3; round++) assert.match(await run("trigger-elicitation-request"), /declined/);
  const seen = await run("get-env");
  assert.ok(seen.includes("HOME") && !/LEDGER_URL|_TOKEN/.test(seen), seen);
});

test("many that start together migrate once, and a wrong connection says why", async (t) => {
  const [{ env }, postgres] = [scratch(t), await startPostgres(t)];
  await Promise.all(Array.from({ length: 8 }, () => promisify(execFile)(ctxtax, ["report", "--ledger", postgres.verified()], { env })));
  assert.equal(postgres.sql("SELECT count(*) FROM ctxtax.format"), "1");

  const bare = `${postgres.origin}postgres`;
  assert.equal(json(["report", "--ledger", bare.replace(/:[^:]*@/, "@")], { ...env, PGPASSWORD: PASSWORD }).turns, 0);
  postgres.sql("UPDATE ctxtax.format SET version = 99");
  for (const [url, reason] of [
    [bare, /upgrade ctxtax/],
    [`${bare}?sslmode=verify-full`, /UnknownIssuer.*sslrootcert/],
    [`${bare}?sslmode=disable`, /no encryption/],
    [`${bare}?sslmode=sure`, /sslmode must be/],
    [`${bare}?colour=blue`, /colour/],
    [bare.replace("word", "wort"), /check the URL, PGPASSWORD/],
    [`${postgres.origin}absent`, /create the database first/],
  ]) {
    const { status, stderr } = spawnSync(ctxtax, ["report", "--ledger", url], { env, encoding: "utf8" });
    assert.ok(status === 2 && reason.test(stderr) && !stderr.includes("%40ss"), stderr);
  }
});

test("a client certificate or a password file logs in", async (t) => {
  const [{ env }, postgres] = [scratch(t), await startPostgres(t)];
  postgres.sql("CREATE ROLE by_certificate LOGIN SUPERUSER");
  const as = (user) => `${postgres.origin.replace(/\/\/.*@/, `//${user}@`)}postgres`;
  const refusal = (url) => spawnSync(ctxtax, ["report", "--ledger", url], { env, encoding: "utf8" }).stderr;
  const [certificate, key] = ["crt", "key"].map((ending) => postgres.path(`by_certificate.${ending}`));
  assert.match(refusal(as("by_certificate")), /see sslcert and sslkey/);
  assert.equal(json(["report", "--ledger", `${as("by_certificate")}?sslcert=${certificate}&sslkey=${key}`], env).turns, 0);
  assert.equal(json(["report", "--ledger", as("by_certificate")], { ...env, PGSSLCERT: certificate, PGSSLKEY: key }).turns, 0);

  const file = `${env.HOME}/.pgpass`;
  writeFileSync(file, `# ours\r\nelsewhere:*:*:ctxtax:wrong\r\n127.0.0.1:*:postgres:ctxtax:${PASSWORD.replace("@", "\\@")}\r\n`, { mode: 0o644 });
  assert.match(refusal(as("ctxtax")), /chmod 600/);
  chmodSync(file, 0o600);
  assert.equal(json(["report", "--ledger", as("ctxtax")], env).turns, 0);
});

test("the tests of the ledger and of held results pass on PostgreSQL", async (t) => {
  const postgres = await startPostgres(t);
  const modules = ["account", "report", "observed", "held", "filters", "dashboard", "callers", "replicas", "audit", "logs_of_real_hosts", "push", "periods", "settling", "pruning", "upgrades", "parts", "fleet_page", "trial"].map((name) => `${name}::`);
  const env = { ...process.env, CTXTAX_TEST_POSTGRES: postgres.origin };
  const { stdout } = await promisify(execFile)("cargo", ["test", "--locked", "--test", "integration", "--", ...modules], { env, cwd: here("../..") }).catch((failure) => failure);
  assert.match(stdout, /test result: ok/, stdout);
  assert.ok(Number(postgres.sql("SELECT count(*) FROM pg_database")) > 30);
});
