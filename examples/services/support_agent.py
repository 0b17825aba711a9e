"""A service in the OpenAI Agents SDK. It answers each of its arguments, all at once."""

import asyncio
import os
import sys

from agents import (
    Agent,
    Runner,
    function_tool,
    set_default_openai_api,
    set_tracing_disabled,
)
from agents.mcp import MCPServerStreamableHttp


@function_tool
def opening_hours() -> str:
    """When the shop is open."""
    return "9 to 5"


async def main(prompts: list[str]) -> None:
    set_tracing_disabled(True)
    set_default_openai_api("chat_completions")
    server = MCPServerStreamableHttp(
        {"url": os.environ["MCP_URL"]},
        cache_tools_list=True,
        client_session_timeout_seconds=60,
    )
    async with server:
        agent = Agent("support", model="gpt-5", mcp_servers=[server], tools=[opening_hours])
        for result in await asyncio.gather(*(Runner.run(agent, it) for it in prompts)):
            print(result.final_output)


asyncio.run(main(sys.argv[1:]))
