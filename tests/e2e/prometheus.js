// A real Prometheus with the shipped config, which scrapes each second.

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { freePort, here, serve } from "./support.js";

export const shipped = (name = "") => here("../../dashboards", name);

/** Gives a function from an expression to its values. */
export async function startPrometheus(t, { home, env }, target) {
  cpSync(shipped(), home, { recursive: true });
  const config = join(home, "prometheus.yml");
  writeFileSync(config, readFileSync(config, "utf8").replace("127.0.0.1:7450", new URL(target).host).replaceAll("15s", "1s").replace("    static_configs:", "    authorization: { credentials: the-token }\n$&"));
  const port = await freePort();
  const origin = await serve(t, port, "prometheus", [`--config.file=${config}`, `--storage.tsdb.path=${join(home, "tsdb")}`, `--web.listen-address=127.0.0.1:${port}`], env);
  return async (expression) => {
    const query = expression.replaceAll("$job", "ctxtax").replaceAll("$team", ".*").replaceAll("$__rate_interval", "5m");
    const { data, error } = await (await fetch(`${origin}/api/v1/query?${new URLSearchParams({ query })}`)).json();
    assert.equal(error, undefined, query);
    return data.result.map(({ value }) => Number(value[1])).filter(Number.isFinite);
  };
}
