"""Does one task of `ctxtax bench` with the OpenAI Agents SDK. Put your own agent in its place."""

import asyncio
import json
import os
from pathlib import Path

from agents import Agent, Runner, set_default_openai_api, set_tracing_disabled
from agents.mcp import MCPServerStdio


async def main() -> None:
    set_tracing_disabled(True)
    set_default_openai_api("chat_completions")
    config = json.loads(Path(os.environ["CTXTAX_MCP_CONFIG"]).read_text())
    entry = config["mcpServers"]["ctxtax"]
    async with MCPServerStdio(entry, client_session_timeout_seconds=120) as server:
        agent = Agent("agent", model=os.environ.get("CTXTAX_MODEL"), mcp_servers=[server])
        result = await Runner.run(agent, os.environ["CTXTAX_PROMPT"], max_turns=30)
    print(result.final_output)


asyncio.run(main())
