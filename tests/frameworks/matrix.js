// Plays each conversation against a framework directly and through the gateway, and compares what the real client ends with.
import assert from "node:assert/strict";
import { appendFileSync, cpSync } from "node:fs";
import { after, before, test } from "node:test";
import { startModel } from "../e2e/graphs/model.js";
import { checkStream } from "../e2e/support/checks.js";
import { currentClient } from "../e2e/support/client.js";
import { gatewayCommand, startGateway } from "../e2e/support/gateway.js";
import { eventually, tempFolder } from "../e2e/support/process.js";
import { pythonProgram, startServer } from "../e2e/support/server.js";
import { conversations } from "./conversations.js";
import { Page, lines } from "./page.js";

export const clientOf = (url) => (threadId) => new currentClient.HttpAgent({ url, threadId });

/** The gateway finds none of this machine's own credentials, and asks no metadata address. */
export const NO_CLOUD = {
  ...Object.fromEntries(Object.keys(process.env).filter((name) => /^(AWS|AZURE|GOOGLE|GCE|IDENTITY)_/.test(name)).map((name) => [name, undefined])),
  HOME: undefined,
  AZURE_POD_IDENTITY_AUTHORITY_HOST: "off://",
  AWS_EC2_METADATA_DISABLED: "true",
  NO_GCE_CHECK: "true",
};

/** No telemetry, and no SDK may look for credentials at a cloud's metadata address. */
export const QUIET = {
  AGNO_TELEMETRY: "false",
  MASTRA_TELEMETRY_DISABLED: "1",
  COPILOTKIT_TELEMETRY_DISABLED: "true",
  OTEL_SDK_DISABLED: "true",
  AWS_EC2_METADATA_DISABLED: "true",
  AWS_ACCESS_KEY_ID: "UNUSED",
  AWS_SECRET_ACCESS_KEY: "unused",
  NO_GCE_CHECK: "true",
};

/** Starts a program of the Python environment in `variable`, in a copy of `folder`, since servers write beside their code. */
export function startPython(variable, folder, [program, ...args], env, readyPath = "/") {
  const cwd = tempFolder();
  cpSync(new URL(folder, import.meta.url), cwd, { recursive: true });
  const address = (port) => ["--host", "127.0.0.1", "--port", port];
  const command = pythonProgram(variable, program);
  return startServer({ command, args: (port) => [...args, ...address(port)], cwd, readyPath, env: { ...QUIET, ...env } });
}

/** The user's own words, without the state that LlamaIndex adds or the turns that the gateway quotes. */
const scriptIn = (text) => text.split(/<\/state>|<\/earlier_conversation>/).at(-1).trim();

/** Has a model, the server that `start(env)` makes, and a gateway with `config(url)` and `variables(url)` run for the calling test file. */
export function useWorld(start, config, variables = () => ({})) {
  const world = {};
  before(async () => {
    world.model = await startModel({ scriptIn });
    world.server = await start({ MODEL_URL: world.model.url });
    world.config = config(world.server.url);
    world.env = { ...NO_CLOUD, ...variables(world.server.url) };
    world.gateway = await startGateway(world.config, { env: world.env });
  });
  after(() => Promise.all([world.gateway?.stop(), world.server?.stop(), world.model.stop()]));
  return world;
}

export const pageAt = ({ gateway }, agent) => new Page(clientOf(gateway.endpoint(agent)), checkStream);

export async function stored({ gateway }, page) {
  return (await gateway.request("GET", `/v1/threads/${page.agent.threadId}/messages`)).body.messages;
}

/** The keys that the conversations use. Frameworks add ids and lists of their own. */
const stateOf = ({ agent: { state } }) => ({ mood: state.mood, note: state.note });
const outcomeOf = (page) => ({ messages: lines(page.agent.messages), state: stateOf(page), endings: page.endings });

/** scripts/frameworks makes its table from these. */
function report(framework, conversation, verdict, why) {
  if (process.env.MATRIX_REPORT) appendFileSync(process.env.MATRIX_REPORT, `${JSON.stringify({ framework, conversation, verdict, why })}\n`);
}

/** Holds whatever the framework does directly. */
function checkExpectations({ expect, never, state = {}, modelKnows = [] }, page, model) {
  const { messages } = outcomeOf(page);
  for (const pattern of expect) assert.equal(messages.filter((line) => pattern.test(line)).length, 1, `${pattern} in ${messages.join("\n")}`);
  if (never) assert.doesNotMatch(messages.join("\n"), never);
  for (const [key, value] of Object.entries(state)) assert.equal(page.agent.state[key], value);
  const prompt = model.history.join("\n");
  for (const words of modelKnows) assert.ok(prompt.includes(words), `${words} in ${prompt}`);
}

/**
 * One row of the matrix, for the gateway's `agent`.
 *
 * - `direct(url)` connects the real client to the framework. Without it, the framework speaks no AG-UI.
 * - `lacks` names the conversations that the framework has no feature for, with the reason.
 * - `differences` has, by conversation, why the gateway's page differs and `gateway(outcome)`, which makes that change.
 * - `expects` replaces a conversation's `expect` where the framework shows less, even to a page that talks to it directly.
 * - `decide`, `remember` and `afterStop` replace the usual ways of a page that talks to the framework directly.
 */
export function testMatrix(world, { name, agent, direct, lacks = {}, differences = {}, expects = {}, ...ways }) {
  const directly = { decide: (page, decision) => page.resume(decision), afterStop() {}, reload() {}, ...ways };
  const throughGateway = {
    ...directly,
    afterStop: ({ agent: { threadId } }) =>
      eventually("the run has ended", async () => (await world.gateway.request("GET", `/v1/threads/${threadId}`)).body.status !== "running"),
    async reload(page) {
      const messages = await stored(world, page);
      page.agent = clientOf(world.gateway.endpoint(agent))(page.agent.threadId);
      page.agent.setMessages(messages);
    },
  };

  test(`${name}: check --probe`, async () => {
    const { status, output } = await gatewayCommand(world.config, ["check", "--probe"], { env: world.env });
    assert.equal(status, 0, output);
  });

  for (const [title, conversation] of Object.entries(conversations)) {
    if (lacks[title]) {
      report(name, title, "none", lacks[title]);
      continue;
    }
    test(`${name}: ${title}`, async () => {
      const page = pageAt(world, agent);
      const own = direct && new Page(direct(world.server.url));
      if (own) await conversation.play(own, directly);
      await conversation.play(page, throughGateway);
      if (process.env.MATRIX_SHOW) console.log(JSON.stringify({ title, direct: own && outcomeOf(own), gateway: outcomeOf(page), model: world.model.history }));

      checkExpectations({ ...conversation, expect: expects[title] ?? conversation.expect }, page, world.model);
      assert.deepEqual(lines(await stored(world, page)), lines(page.agent.messages), "the store differs from the page");
      const difference = differences[title];
      if (own) {
        const expected = { ...outcomeOf(own), ...difference?.gateway(outcomeOf(own)) };
        if (difference) assert.notDeepEqual(expected, outcomeOf(own), `this is no difference any more: ${difference.why}`);
        assert.deepEqual(outcomeOf(page), expected);
      }
      report(name, title, !own ? "works" : difference ? "differs" : "same", difference?.why);
    });
  }
}
