// A request as a command and as a program. The key is only ever named, as a variable.

export const KEY_VARIABLE = "WAKEFUL_API_KEY";
const QUESTION = "Why is the sky blue?";
// OpenAI's client has no argument for these.
const EXTRA_FIELDS = ["top_k", "min_p", "repetition_penalty"];
// These characters are escaped, since they are invisible or reorder the text around them.
const INVISIBLE = /[\u007f-\u009f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

export function chatSnippets(server, request) {
  const fields = Object.entries(request);
  const extra = fields.filter(([name]) => EXTRA_FIELDS.includes(name));
  const named = [
    ...fields.filter(([name]) => !EXTRA_FIELDS.includes(name)),
    ...(extra.length ? [["extra_body", Object.fromEntries(extra)]] : []),
  ];
  const key = server.needsKey ? `os.environ["${KEY_VARIABLE}"]` : '"none"';
  const python = [
    ...(server.needsKey ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${literal(`${server.url}/v1`)}, api_key=${key})`,
    "stream = client.chat.completions.create(",
    ...named.map(([name, value]) => `    ${name}=${spread(value, "    ")},`),
    "    stream=True,",
    ")",
    "for chunk in stream:",
    '    print(chunk.choices[0].delta.content or "", end="", flush=True)',
    "print()",
  ];
  const body = { ...request, stream: true };
  return { curl: curl(server, "/v1/chat/completions", body), python: python.join("\n") };
}

/** For an endpoint that cannot chat. */
export function taskSnippets(server, { task, requestName: model }) {
  const documents = ["Cats purr.", "Air scatters blue light."];
  const [path, body] = {
    embed: ["/v1/embeddings", { model, input: QUESTION }],
    rerank: ["/v1/rerank", { model, query: QUESTION, documents }],
    run: [`/v2/${encodeURIComponent(model)}/runsync`, { input: { prompt: QUESTION } }],
  }[task];
  const key = `, "Authorization": "Bearer " + os.environ["${KEY_VARIABLE}"]`;
  const python = [
    "import json",
    ...(server.needsKey ? ["import os"] : []),
    "from urllib.request import Request, urlopen",
    "",
    `body = ${spread(body)}`,
    `headers = {"Content-Type": "application/json"${server.needsKey ? key : ""}}`,
    `request = Request(${literal(server.url + path)}, json.dumps(body).encode(), headers)`,
    "print(json.load(urlopen(request)))",
  ];
  return { curl: curl(server, path, body), python: python.join("\n") };
}

/** A quoted here-document needs no escapes, and no line of JSON can end it. */
function curl({ url, needsKey }, path, body) {
  const words = [
    `curl ${body.stream ? "-N " : ""}'${(url + path).replaceAll("'", "'\\''")}'`,
    needsKey && `-H "Authorization: Bearer $${KEY_VARIABLE}"`,
    "-H 'Content-Type: application/json'",
    "--data-binary @- <<'JSON'",
  ];
  return `${words.filter(Boolean).join(" \\\n  ")}\n${spread(body, "", "  ")}\nJSON`;
}

/** On one line. Without true, false and null, JSON is Python too. */
function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value === "object") {
    const pairs = Object.entries(value).map(([name, each]) => `${literal(name)}: ${literal(each)}`);
    return `{${pairs.join(", ")}}`;
  }
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(INVISIBLE, escape);
}

/** With a line for each field, and for each message. */
function spread(value, indent = "", step = "    ") {
  const inner = indent + step;
  const block = (open, lines, close) =>
    `${open}\n${lines.map((line) => inner + line).join(",\n")}\n${indent}${close}`;
  if (Array.isArray(value)) {
    return typeof value[0] === "object" ? block("[", value.map(literal), "]") : literal(value);
  }
  if (typeof value !== "object") return literal(value);
  const field = ([name, each]) => `${literal(name)}: ${spread(each, inner, step)}`;
  return block("{", Object.entries(value).map(field), "}");
}
