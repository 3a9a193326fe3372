// The reference server, of the era before 2026-07-28, on both transports.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { Chat } from "../e2e/support/client.js";
import { gatewayCommand, startGateway } from "../e2e/support/gateway.js";
import { tempFolder } from "../e2e/support/process.js";
import { rule, startModel } from "./model.js";
import { appOnPipes, everythingOnPipes, startEverything } from "./servers.js";

const pidFile = join(tempFolder(), "pid");
let everything, model, config, gateway;

before(async () => {
  [everything, model] = await Promise.all([startEverything(), startModel()]);
  const agent = (name) => `${model.agent(name, `mcp = ["${name}"]`)}\n${rule(name, ["trigger-elicitation-request", "toggle-simulated-logging"], 'action = "allow"')}`;
  config = `
    [mcp.http]
    url = "${everything.url}/mcp"
    [mcp.pipes]
    ${everythingOnPipes.replace("[", () => `["/bin/sh", "-c", 'echo $$ > ${pidFile}; unset PWD; exec "$0" "$@"', `)}
    env = { COLOUR = "teal" }
    [mcp.app]
    ${appOnPipes}
    ${agent("http")}
    ${agent("pipes")}
    ${model.agent("guarded-app", 'mcp = ["app", "pipes"]')}
  `;
  gateway = await startGateway(config, { env: { GATEWAY_SECRET: "not for children" } });
});
after(() => Promise.all([gateway?.stop(), everything?.stop(), model?.stop()]));

const say = (agent, text) => new Chat(gateway.endpoint(agent)).say(text);

test("two people with no credential have a session each", async () => {
  const sessionOf = async (chat) => /for session (\S+)/.exec((await chat.say("toggle-simulated-logging {}")).text)[1];
  const chats = [0, 1].map(() => new Chat(gateway.endpoint("http")));
  const started = await Promise.all(chats.map(sessionOf));
  assert.notEqual(started[0], started[1]);
  assert.deepEqual(await Promise.all(chats.map(sessionOf)), started);
});

for (const transport of ["http", "pipes"]) {
  describe(transport, () => {
    test("text, structured content, images, links and resources all reach the model", async () => {
      const calls = ['get-sum {"a":2,"b":3}', 'get-structured-content {"location":"Chicago"}', "get-tiny-image {}", 'get-resource-links {"count":1}', "get-resource-reference {}"];
      const run = await say(transport, calls.join("\n"));
      assert.equal(run.results.length, calls.length);
      const sent = JSON.stringify(model.requests.at(-1).messages);
      for (const part of [/sum of 2 and 3 is 5/, /humidity/, /data:image\/png;base64,/, /resource_link/, /plaintext resource/]) assert.match(sent, part);
    });

    test("progress is passed on", async () => {
      const run = await say(transport, 'trigger-long-running-operation {"duration":0.6,"steps":3}');
      assert.deepEqual(run.all("CUSTOM").slice(0, 2).map(({ value }) => value.progress), [1, 2]);
      assert.match(run.text, /completed/);
    });

    test("two threads each get their own tool's question, in mid-call", async () => {
      const chats = ["Ada", "Bo"].map((name) => ({ name, chat: new Chat(gateway.endpoint(transport)) }));
      const paused = await Promise.all(chats.map(({ chat }) => chat.say("trigger-elicitation-request {}")));
      for (const [index, { name, chat }] of chats.entries()) {
        const [question] = paused[index].interrupts;
        assert.equal(question.responseSchema.properties.name.type, "string");
        assert.match((await chat.resolve(question, { name })).text, new RegExp(`Name: ${name}`));
      }
    });

    test("a call that waited in a gateway which was killed is not made again", async () => {
      const chat = new Chat(gateway.endpoint(transport));
      const [question] = (await chat.say("trigger-elicitation-request {}")).interrupts;
      await gateway.restart("SIGKILL");
      assert.match((await chat.resolve(question, { name: "Ada" })).text, /result is unknown/);
    });
  });
}

test("a server that has forgotten its sessions serves the next run", async () => {
  await say("http", 'echo {"message":"one"}');
  await everything.stop();
  await everything.start();
  assert.equal((await say("http", 'echo {"message":"two"}')).text, "got: Echo: two");
});

test("a child has only what launchers need and what the config names, and is started again when it dies", async () => {
  const chat = new Chat(gateway.endpoint("pipes"));
  const inherited = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"].filter((name) => name in process.env);
  const expected = { ...Object.fromEntries(inherited.map((name) => [name, process.env[name]])), COLOUR: "teal" };
  assert.deepEqual(JSON.parse((await chat.say("get-env {}")).results[0].content), expected);
  execFileSync("sh", ["-c", `kill -KILL ${readFileSync(pidFile, "utf8")}`]);
  assert.equal((await chat.say('echo {"message":"back"}')).text, "got: Echo: back");
});

test("an app's requests obey the rules, also on a paused thread, and leave the pause open", async () => {
  const chat = new Chat(gateway.endpoint("guarded-app"));
  const [approval] = (await chat.say("get-time {}")).interrupts;
  const proxied = async (serverId, method, params) => {
    const forwardedProps = { __proxiedMCPRequest: { serverId, serverHash: "", method, params } };
    return (await new Chat(gateway.endpoint("guarded-app"), { threadId: chat.threadId }).run({ forwardedProps })).last.result;
  };
  assert.match((await proxied("app", "resources/read", { uri: "ui://get-time/mcp-app.html" })).contents[0].text, /<html/);
  assert.match((await proxied("app", "tools/call", { name: "get-time" })).error, /needs approval/);
  assert.match((await proxied("pipes", "resources/read", { uri: "demo://resource/dynamic/text/1" })).error, /not the resource of an app/);
  assert.match((await proxied("http", "ping")).error, /no such MCP server/);

  const [activity] = (await chat.resolve(approval, { approved: true })).all("ACTIVITY_SNAPSHOT");
  assert.deepEqual([activity.activityType, activity.content.serverId], ["mcp-apps", "app"]);
});

test("check --probe lists the tools", async () => {
  const { output } = await gatewayCommand(config.replaceAll(/url = "[^"]*\/v1"/g, `url = "${everything.url}/v1"`), ["check", "--probe"]);
  for (const line of [/ok +http with mcp.http/, /ok +pipes with mcp.pipes/, / echo: allow\n/, / get-time: ask\n/]) assert.match(output, line);
});
