// A scripted solution for each task of the suite, in whatever mode the proxy is. It gets its facts from the servers.

import { readFileSync } from "node:fs";
import { runInNewContext } from "node:vm";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const client = new Client({ name: "suite-agent", version: "1.0.0" });
await client.connect(new StdioClientTransport(JSON.parse(readFileSync(process.env.CTXTAX_MCP_CONFIG, "utf8")).mcpServers.ctxtax));
const listed = (await client.listTools()).tools.map(({ name }) => name);

async function ask(name, args) {
  const result = await client.callTool({ name, arguments: args });
  if (result.isError) throw new Error(`${name}: ${result.content[0].text}`);
  return result;
}

/** `part` is an expression over the result's `text` that gives a string. */
async function call(server, tool, args, part = "''") {
  const name = `${server}__${tool}`;
  if (listed.includes("run_code")) {
    const code = `const text = String(await tools.${server}.${tool}(${JSON.stringify(args)})); return "=" + (${part});`;
    return (await ask("run_code", { code })).content[0].text.slice(1);
  }
  const result = await (listed.includes(name) ? ask(name, args) : ask("call_tool", { name, arguments: args }));
  const handle = result._meta?.["ctxtax/handle"];
  if (!handle) return String(runInNewContext(part, { text: result.content[0].text }));
  return (await ask("query_result", { handle, js: `"=" + (${part})` })).content[0].text.slice(1);
}

const read = (path, part) => call("files", "read_text_file", { path }, part);
const edit = (path, oldText, newText) => call("files", "edit_file", { path, edits: [{ oldText, newText }] });
const write = (path, content) => call("files", "write_file", { path, content });
const answer = async (content) => write("answer.txt", await content);
const git = (tool, args, part) => call("git", `git_${tool}`, { repo_path: ".", ...args }, part);
const change = (query) => call("db", "write_query", { query });
const select = (query) => call("db", "read_query", { query }, "text.match(/\\d+/)[0]");
const failedTest = () => read("logs/test.log", "text.match(/(\\S+) FAILED/)[1]");
const retryCommit = () => git("log", {}, "text.split('Commit:').find((it) => it.includes('Retry')).match(/[0-9a-f]{40}/)[0]");
const ROWS = "text.trim().split('\\n').slice(1).map((line) => line.split(','))";

async function pages(part) {
  const found = [];
  for (let name = "page-1.json"; name !== "null"; ) {
    const [next, value] = (await read(`data/pages/${name}`, `JSON.parse(text).next + " " + JSON.parse(text).items.${part}`)).split(" ");
    found.push(Number(value));
    name = next;
  }
  return found;
}

const solutions = {
  "add-item": async () => write("todo.md", `${(await read("todo.md", "text")).trim()}\n- book dentist\n`),
  "edit-in-large-file": async () => edit("src/limits.py", await read("src/limits.py", "text.match(/LIMIT_1777 = .*/)[0]"), "LIMIT_1777 = 5"),
  "edit-one-of-many-alike": () => edit("src/pricing.py", "_141(order):\n    if order.total < 100", "_141(order):\n    if order.total < 250"),
  async "rename-across-files"() {
    for (const path of ["src/api.py", "src/accounts.py"]) await write(path, await read(path, "text.replaceAll('fetch_user', 'load_user')"));
  },
  "edit-beside-long-id": async () => write("config.json", await read("config.json", "text.replace('0.20', '0.25')")),
  async "move-file"() {
    await call("files", "create_directory", { path: "archive" });
    await call("files", "move_file", { source: "reports/march.txt", destination: "archive/march.txt" });
  },
  "find-failed-test": () => answer(failedTest()),
  "count-in-csv": () => answer(read("data/requests.csv", `${ROWS}.filter((row) => row[1] === '/api/pay' && row[2] === '500').length`)),
  "largest-in-csv": () => answer(read("data/requests.csv", `${ROWS}.sort((one, other) => other[3] - one[3])[0][0]`)),
  "sum-over-pages": async () => answer(String((await pages("reduce((sum, it) => sum + it.cents, 0)")).reduce((sum, it) => sum + it))),
  "last-of-pages": async () => answer(String((await pages("at(-1).id")).at(-1))),
  "copy-long-id": () => answer(read("data/payments.json", `text.match(/(\\d+),"payer":"payer-613"/)[1]`)),
  "edit-japanese": async () => edit("locales/ja.txt", await read("locales/ja.txt", "text.match(/支店577: .*/)[0]"), "支店577: 大阪"),
  "copy-arabic": () => answer(read("locales/ar.txt", "text.match(/^642: (.*)/m)[1]")),
  "commit-staged": () => git("commit", { message: "Move the release" }),
  async "commit-one-file"() {
    await git("reset");
    await git("add", { files: ["README.md"] });
    await git("commit", { message: "Say how to run it" });
  },
  async "switch-branch"() {
    await git("create_branch", { branch_name: "release" });
    await git("checkout", { branch_name: "release" });
  },
  unstage: () => git("reset"),
  "find-commit": () => answer(retryCommit()),
  "restore-old-value": async () => edit("config.json", '"retries": 5', await git("show", { revision: await retryCommit() }, `text.match(/-\\s*("retries": \\d+)/)[1]`)),
  "cancel-by-long-id": () => change(`UPDATE orders SET status = 'cancelled' WHERE id = ${process.env.CTXTAX_PROMPT.match(/\d+/)[0]}`),
  "cancel-found-order": async () => change(`UPDATE orders SET status = 'cancelled' WHERE id = ${await select("SELECT id FROM orders WHERE status = 'open' ORDER BY cents DESC LIMIT 1")}`),
  "insert-cyrillic": () => change("INSERT INTO customers VALUES (301, 'Пекарня №7', 'bakery@example.com')"),
  "update-many": () => change("UPDATE orders SET status = 'review' WHERE status = 'open' AND cents > 3500"),
  "delete-duplicates": () => change("DELETE FROM customers WHERE id NOT IN (SELECT min(id) FROM customers GROUP BY email)"),
  "sum-in-database": () => answer(select("SELECT sum(cents) FROM orders JOIN customers ON customers.id = customer WHERE name = 'Customer 31' AND status = 'open'")),
  remember: () => call("memory", "create_entities", { entities: [{ name: "billing", entityType: "service", observations: ["deploys on Tuesdays"] }] }),
  relate: () => call("memory", "create_relations", { relations: [{ from: "service-12", to: "service-240", relationType: "depends_on" }] }),
  async forget() {
    const owner = await call("memory", "open_nodes", { names: ["service-77"] }, "text.match(/owned by team-\\d/)[0]");
    await call("memory", "delete_observations", { deletions: [{ entityName: "service-77", observations: [owner] }] });
  },
  recall: () => answer(call("memory", "read_graph", {}, "JSON.parse(text).entities.find((it) => it.observations.includes('port 8654')).name")),
  "log-to-memory": async () => call("memory", "add_observations", { observations: [{ entityName: "service-5", contents: [await failedTest()] }] }),
};

try {
  await solutions[process.env.CTXTAX_TASK]();
} finally {
  await client.close();
}
