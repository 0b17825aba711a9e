// A scripted model behind the four APIs that hosts use. Each request with tools gets the next step.

import { once } from "node:events";
import { createServer } from "node:http";

const CACHED = 100;

const dialects = {
  messages(step, id, input) {
    const usage = { input_tokens: input - CACHED, cache_read_input_tokens: CACHED, cache_creation_input_tokens: 0, output_tokens: 1, ...step.usage };
    const block = step.text ? { type: "text", text: "" } : { type: "tool_use", id: `toolu_${id}`, name: step.name, input: {} };
    const delta = step.text ? { type: "text_delta", text: step.text } : { type: "input_json_delta", partial_json: JSON.stringify(step.input) };
    return [
      { type: "message_start", message: { id: `msg_${id}`, type: "message", role: "assistant", model: step.model ?? "mock", content: [], usage } },
      { type: "content_block_start", index: 0, content_block: block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: step.text ? "end_turn" : "tool_use" }, usage: { output_tokens: 7, ...step.usage } },
      { type: "message_stop" },
    ];
  },

  responses(step, id, input) {
    const call = { id: `fc_${id}`, call_id: `call_${id}`, status: "completed" };
    const item = step.text
      ? { type: "message", id: `msg_${id}`, role: "assistant", content: [{ type: "output_text", text: step.text, annotations: [] }] }
      : { ...call, ...(step.item ?? { type: "function_call", name: step.name, namespace: step.namespace, arguments: JSON.stringify(step.input) }) };
    const usage = { input_tokens: input, input_tokens_details: { cached_tokens: CACHED }, output_tokens: 7, total_tokens: input + 7, ...step.usage };
    const response = { id: `resp_${id}`, created_at: 1, model: "mock" };
    return [
      { type: "response.created", response },
      { type: "response.output_item.added", output_index: 0, item },
      { type: "response.output_item.done", output_index: 0, item },
      { type: "response.completed", response: { ...response, usage } },
    ];
  },

  completions(step, id, input) {
    const call = { index: 0, id: `call_${id}`, type: "function", function: { name: step.name, arguments: JSON.stringify(step.input) } };
    const delta = step.text ? { content: step.text } : { tool_calls: [call] };
    const usage = { prompt_tokens: input, prompt_tokens_details: { cached_tokens: CACHED }, completion_tokens: 7 };
    return [
      { id: `chat_${id}`, choices: [{ index: 0, delta: { role: "assistant", ...delta } }] },
      { id: `chat_${id}`, choices: [{ index: 0, delta: {}, finish_reason: step.text ? "stop" : "tool_calls" }], usage },
    ];
  },

  streamGenerateContent(step, _id, input) {
    const part = step.text ? { text: step.text } : { functionCall: { name: step.name, args: step.input }, thoughtSignature: "c2ln" };
    const usageMetadata = { promptTokenCount: input, cachedContentTokenCount: CACHED, candidatesTokenCount: 7, ...step.usage };
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }], usageMetadata }];
  },
};

/** The same replies where no stream is asked for. */
const wholes = {
  messages(step, id, input) {
    const [{ message }, { content_block }, , , { delta, usage }] = dialects.messages(step, id, input);
    const block = { ...content_block, ...(step.text ? { text: step.text } : { input: step.input }) };
    return { ...message, ...delta, content: [block], usage: { ...message.usage, ...usage } };
  },

  responses(step, id, input) {
    const [, , { item }, { response }] = dialects.responses(step, id, input);
    return { ...response, object: "response", status: "completed", output: [item] };
  },

  completions(step, id, input) {
    const [{ choices: [{ delta }] }, { choices: [{ finish_reason }], usage }] = dialects.completions(step, id, input);
    const choices = [{ index: 0, message: delta, finish_reason }];
    return { id: `chat_${id}`, object: "chat.completion", created: 1, model: step.model ?? "mock", choices, usage: { ...usage, total_tokens: input + 7 } };
  },

  generateContent: (step, id, input) => dialects.streamGenerateContent(step, id, input)[0],
};

/**
 * A step is `{name, input}` or `{text}`, or a function from the request's text to one. It may add to the `usage`, and name the `model`.
 * In the place of the steps, one function may answer every request, from its body and whether it has tools. `count` gives a request's input from its text.
 */
export async function mockApi(steps, count = (text) => CACHED + Math.ceil(text.length / 4)) {
  const [turns, sideRequests] = [[], []];
  const server = createServer(async (request, response) => {
    const text = Buffer.concat(await Array.fromAsync(request)).toString();
    const api = new URL(request.url, "http://mock").pathname.split(/[/:]/).at(-1);
    if (request.method !== "POST" || !(dialects[api] ?? wholes[api])) return response.writeHead(request.headers.upgrade ? 426 : 404).end();
    const body = JSON.parse(text);
    const hasTools = body.tools?.length > 0 || text.includes('"additional_tools"');
    const step = typeof steps === "function" ? () => steps(body, hasTools) : (hasTools && steps[turns.length]) || { text: "Done." };
    const input = count(text);
    (hasTools ? turns : sideRequests).push({ url: request.url, headers: request.headers, body, input });
    const reply = [typeof step === "function" ? step(text) : step, turns.length + sideRequests.length, input];
    if (!body.stream && wholes[api]) return response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(wholes[api](...reply)));
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of dialects[api](...reply)) {
      response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, turns, sideRequests, close: () => server.close().closeAllConnections() };
}
