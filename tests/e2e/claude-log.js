// Writing a conversation into a scratch home, as Claude Code logs it.

import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

const PROMPT = 20_000;

/** Turns that follow each other by ten seconds. `of` says what is special about the turn at a place. */
export const turnsFrom = (start, count, of = () => ({})) => Array.from({ length: count }, (_, place) => ({ at: new Date(start).getTime() + place * 10_000, ...of(place) }));

/**
 * A turn may have `calls`, each a tool's name and its result's tokens; `tools`, the names of the definitions from then on;
 * and `isLost` or `isCompacted`. A `parent` makes the conversation a sub-agent's.
 */
export function writeLog(home, id, turns, { model = "claude-sonnet-4-6", project = "shop", parent } = {}) {
  let [input, cached, shape] = [PROMPT, 0, undefined];
  const rows = turns.flatMap(({ at, calls = [], tools, isLost, isCompacted }, place) => {
    const [timestamp, key, before] = [new Date(at).toISOString(), `${id}-${place}`, []];
    if (isCompacted) {
      before.push({ type: "system", subtype: "compact_boundary", timestamp }, { type: "user", isCompactSummary: true, timestamp, message: { content: " word".repeat(2000) } });
      [input, cached] = [PROMPT + 2100, PROMPT];
    }
    if (tools) {
      const described = tools.map((name) => ({ name, description: tools.length > 99 ? "Does it." : "Does it. ".repeat(200), input_schema: {} }));
      before.push({ type: "api-request-shape", shapeHash: key, shape: { tools: described } }, { type: "api-request", id: (shape = key), shapeHash: key });
    }
    const read = isLost ? 0 : cached;
    const usage = { input_tokens: 0, cache_read_input_tokens: read, cache_creation_input_tokens: input - read, output_tokens: 100 };
    const uses = calls.map(([name], number) => ({ type: "tool_use", id: `${key}-${number}`, name, input: {} }));
    const results = calls.map(([, tokens], number) => ({ type: "tool_result", tool_use_id: uses[number].id, content: " word".repeat(tokens) }));
    [cached, input] = [input, calls.reduce((sum, [, tokens]) => sum + Math.round(tokens * 1.1) + 40, input + 10)];
    const message = { id: key, model, usage, stop_reason: uses.length > 0 ? "tool_use" : "end_turn", content: uses };
    return [...before, { type: "assistant", cwd: `/srv/${project}`, requestRef: shape, uuid: key, timestamp, message }, { type: "user", timestamp, message: { content: results.length > 0 ? results : "Go on." } }];
  });
  const whose = parent ? { sessionId: parent, isSidechain: true, agentId: id } : { sessionId: id };
  const path = join(home, ".claude/projects", project, parent ? `${parent}/subagents/agent-${id}.jsonl` : `${id}.jsonl`);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, rows.map((row) => `${JSON.stringify({ ...row, ...whose })}\n`).join(""));
}
