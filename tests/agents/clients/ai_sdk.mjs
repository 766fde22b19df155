// Holds the conversation about tides with Vercel's AI SDK, and prints each way's outcome.

import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [QUESTION, RESULT, FOLLOW_UP] = process.argv.slice(-3);
const baseURL = process.env.OPENAI_BASE_URL;

async function converse(createProvider, generate, providerOptions = {}) {
  const outcome = { ports: [], answers: [], prompt_tokens: [], references: 0 };
  const counting = (url, request) => {
    outcome.references += request.body.split('"item_reference"').length - 1;
    return fetch(url, request);
  };
  const model = createProvider({ baseURL, fetch: counting })("chat");
  const tide = tool({
    inputSchema: z.object({ port: z.string() }),
    execute: ({ port }) => {
      outcome.ports.push(port);
      return RESULT;
    },
  });
  const messages = [];
  for (const content of [QUESTION, FOLLOW_UP]) {
    messages.push({ role: "user", content });
    const stopWhen = stepCountIs(3);
    const result = await generate({ model, messages, tools: { tide }, stopWhen, providerOptions });
    outcome.answers.push(await result.text);
    outcome.prompt_tokens.push(...(await result.steps).map((step) => step.usage.inputTokens));
    messages.push(...(await result.responseMessages));
  }
  return outcome;
}

const outcomes = {
  openai: await converse(createOpenAI, generateText),
  "openai, streamed": await converse(createOpenAI, streamText),
  "openai, not stored": await converse(createOpenAI, generateText, { openai: { store: false } }),
  anthropic: await converse(createAnthropic, generateText),
  "anthropic, streamed": await converse(createAnthropic, streamText),
};
console.log(JSON.stringify(outcomes));
