// One server on each SDK that people run, over each of its transports, with no key but its address.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Chat } from "../e2e/support/client.js";
import { startGateway } from "../e2e/support/gateway.js";
import { eventually } from "../e2e/support/process.js";
import { pythonProgram, startServer } from "../e2e/support/server.js";
import { jwt, tokenFor } from "../e2e/support/tokens.js";
import { rule, startModel } from "./model.js";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const python = (variable) => [pythonProgram(variable), here("notes.py")];
const sdks = {
  old: { command: python("TOOLS_OLD_PYTHON"), modes: ["stdio", "sse"] },
  middle: { command: python("TOOLS_MIDDLE_PYTHON"), modes: ["stdio", "sessions", "stateless"] },
  late: { command: python("TOOLS_LATE_PYTHON"), modes: ["stdio", "sessions", "stateless"], asks: true },
  newest: { command: python("TOOLS_PYTHON"), modes: ["stdio", "stateless"] },
  typescript: { command: [process.execPath, here("notes.js")], modes: ["stdio", "sessions", "stateless"], asks: true },
};

let model, people;
before(async () => {
  model = await startModel();
  people = await Promise.all(["alice", "bob"].map(async (name) => ({ authorization: `Bearer ${await tokenFor(name)}` })));
});
after(() => model?.stop());

/** A gateway in front of the server, and a way to begin a thread as alice and as bob. */
async function open(context, sdk, mode, keys = "") {
  const [command, script] = sdks[sdk].command;
  const server = mode === "stdio" ? undefined : await startServer({ command, args: (port) => [script, mode, port] });
  context.after(() => server?.stop("SIGKILL"));
  const table = server ? `url = "${server.url}/${mode === "sse" ? "sse" : "mcp"}"` : `command = ${JSON.stringify([command, script, mode])}`;
  const config = `${jwt.config}\n${model.agent("chat", 'mcp = ["notes"]')}\n${rule("chat", ["*"], 'action = "allow"')}\n[mcp.notes]\n${table}\n${keys}`;
  const gateway = await startGateway(config, { env: jwt.env });
  context.after(() => gateway.stop());
  const [alice, bob] = people.map((headers) => () => new Chat(gateway.endpoint("chat"), { headers }));
  const note = async (person, text) => (await person().say(`note {"text":"${text}"}`)).text;
  return { server, gateway, alice, bob, note };
}

async function reload(gateway) {
  gateway.signal("SIGHUP");
  await gateway.waitForLog(/configuration was reloaded/);
}

async function bothAreAsked(alice, bob, meanwhile = () => {}) {
  const chats = { Ada: alice(), Bo: bob() };
  const paused = await Promise.all(Object.entries(chats).map(([guest, chat]) => chat.say(`plan {"guest":"${guest}"}`)));
  await meanwhile();
  for (const [index, [guest, chat]] of Object.entries(chats).entries()) {
    const [question] = paused[index].interrupts;
    assert.equal(question?.message, `When does ${guest} come?`, paused[index].text);
    assert.equal((await chat.resolve(question, { at: `1${index}:00` })).text, `got: ${guest} comes at 1${index}:00`);
  }
  return paused[0].interrupts[0];
}

for (const [sdk, { modes, asks }] of Object.entries(sdks)) {
  for (const mode of modes) {
    test(`${sdk}, ${mode}: each person has notes and questions of their own, across threads and a reload`, async (context) => {
      const { server, gateway, alice, bob, note } = await open(context, sdk, mode);
      assert.equal(await note(alice, "apple"), "got: apple");
      assert.match(model.requests.at(-1).messages[0].content, /The server notes says: "Keep notes short."/);
      assert.equal(await note(bob, "fig"), "got: fig");
      if (asks && mode !== "stateless") {
        const { responseSchema } = await bothAreAsked(alice, bob, () => reload(gateway));
        if (sdk === "late") assert.match(JSON.stringify(responseSchema), /"format":"time".*"pattern":"\^\[A-Z]\$"/);
      } else {
        await reload(gateway);
      }
      assert.equal(await note(alice, "pear"), mode === "stateless" ? "got: pear" : "got: apple,pear");
      assert.doesNotMatch(gateway.log, /left out|no result/);

      if (server) {
        await server.stop("SIGKILL");
        await server.start();
        assert.equal(await note(alice, "plum"), "got: plum");
      }
    });
  }
}

test("two people who share a child are both asked", async (context) => {
  const { alice, bob, note } = await open(context, "late", "stdio", "shared = true");
  await note(alice, "apple");
  assert.equal(await note(bob, "fig"), "got: apple,fig");
  await bothAreAsked(alice, bob);
});

test("a tool that wants a visit to a page pauses with its link, and then goes on", async (context) => {
  const { alice } = await open(context, "late", "sessions");
  const [chat, other] = [alice(), alice()];
  const [pause] = (await chat.say('private {"account":"a"}')).interrupts;
  assert.deepEqual([pause.message, pause.metadata.value.url], ["Sign in first.\nhttps://id.example.com/in", "https://id.example.com/in"]);
  assert.equal((await chat.resolve(pause, {})).text, "got: the secrets of a");
  assert.match((await other.decline((await other.say('private {"account":"b"}')).interrupts[0])).text, /declined/);
});

const isRunning = (pid) => {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
};

test("at the bound an idle child makes room and a busy one does not, and a child that stays idle stops", async (context) => {
  const { alice, bob } = await open(context, "late", "stdio", 'keep_idle = "3s"\n[limits]\nmcp_processes = 1');
  const pidOf = async (person) => Number((await person().say("pid {}")).results[0].content);
  const chat = alice();
  const [question] = (await chat.say('plan {"guest":"Ada"}')).interrupts;
  assert.match((await bob().say("pid {}")).text, /Too many people are using tools now, so the tool was not run/);
  assert.equal((await chat.resolve(question, { at: "10:00" })).text, "got: Ada comes at 10:00");

  const first = await pidOf(alice);
  const second = await eventually("bob to get a child", () => pidOf(bob));
  assert.ok(second !== first && !isRunning(first));
  await eventually("the idle child to stop", () => !isRunning(second));
});
