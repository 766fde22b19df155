"""Holds the conversation about tides with OpenAI's Agents SDK, and prints each way's outcome."""

import asyncio
import json
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI

QUESTION, RESULT, FOLLOW_UP = sys.argv[1:]


async def converse(model, *, is_chained=False, is_streamed=False):
    ports = []

    @function_tool
    def tide(port: str) -> str:
        """Gives the time of high tide."""
        ports.append(port)
        return RESULT

    agent = Agent(name="Pilot", instructions="Be brief.", model=model, tools=[tide])

    async def run(given, **options):
        if not is_streamed:
            return await Runner.run(agent, given, **options)
        result = Runner.run_streamed(agent, given, **options)
        async for _ in result.stream_events():
            pass
        return result

    first = await run(QUESTION, auto_previous_response_id=is_chained)
    if is_chained:
        last = await run(FOLLOW_UP, previous_response_id=first.last_response_id)
    else:
        last = await run([*first.to_input_list(), {"role": "user", "content": FOLLOW_UP}])
    return {
        "ports": ports,
        "answers": [first.final_output, last.final_output],
        "prompt_tokens": [
            each.usage.input_tokens for each in (*first.raw_responses, *last.raw_responses)
        ],
    }


async def main():
    chat = OpenAIChatCompletionsModel("chat", AsyncOpenAI())
    ways = {
        "responses": converse("chat"),
        "responses, streamed": converse("chat", is_streamed=True),
        "previous_response_id": converse("chat", is_chained=True),
        "previous_response_id, streamed": converse("chat", is_chained=True, is_streamed=True),
        "chat": converse(chat),
    }
    print(json.dumps({name: await way for name, way in ways.items()}))


asyncio.run(main())
