// A real CopilotKit page, on another origin and with a JWT, against the gateway alone.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { startGateway } from "../e2e/support/gateway.js";
import { eventually } from "../e2e/support/process.js";
import { startPuppet } from "../e2e/support/puppet.js";
import { jwt } from "../e2e/support/tokens.js";
import { App, startSite } from "./app.js";

let site, puppet, gateway;

before(async () => {
  site = await startSite();
  puppet = await startPuppet();
  const toml = `
    [server]
    cors_origins = ["${site.origin}"]
    default_agent = "demo"
    ${jwt.config}
    [agents.demo]
    kind = "demo"
    ${puppet.agent("puppet")}
  `;
  gateway = await startGateway(toml, { env: jwt.env });
});

after(() => Promise.all([site?.stop(), gateway?.stop(), puppet?.stop()]));

for (const transport of ["rest", "single"]) {
  describe(`CopilotKit over ${transport === "rest" ? "REST routes" : "the single endpoint"}`, () => {
    const flow = (name, options, steps) =>
      it(name, async (test) => {
        const app = await App.open(test, { site, gateway, transport, ...options });
        await steps(app, test);
        await app.assertNoErrors();
        // The page turns to the single endpoint by itself if /info fails, which would hide a broken REST route.
        const strays = app.requests.filter((request) => (request === "POST /copilotkit") !== (transport === "single"));
        assert.deepEqual(strays, []);
      });

    flow("chats, and shows each token as it arrives", { agentId: "puppet" }, async (app) => {
      await app.say("Hello");
      const reply = await puppet.replyTo("Hello");
      reply.say("One");
      await app.shows("One");
      reply.say(" two").finish();
      await app.shows("One two");

      await app.say("Again");
      const second = await puppet.replyTo("Again");
      second.say("Three").finish();
      await app.shows("Three");
      assert.deepEqual(second.messages.slice(-3).map(({ content }) => content), ["Hello", "One two", "Again"]);
      assert.deepEqual(await app.transcript(), ["user: Hello", "assistant: One two", "user: Again", "assistant: Three"]);
    });

    flow("runs a frontend tool once and returns its result", {}, async (app) => {
      await app.say("tool");
      await app.shows("The tool answered: the page is now teal");
      assert.equal(await app.page.getByTestId("colours").textContent(), "teal");
    });

    flow("does not run a frontend tool whose run failed", { agentId: "puppet" }, async (app) => {
      await app.say("Paint it");
      const call = { index: 0, id: "c1", function: { name: "set_colour", arguments: '{"colour":"re' } };
      (await puppet.replyTo("Paint it")).send({ tool_calls: [call] }).finish("length");
      await eventually("the run to end", async () => (await app.stored()).body.status !== "running");

      await app.say("Never mind");
      (await puppet.replyTo("Never mind")).say("Fine").finish();
      await app.shows("Fine");
      assert.equal(await app.page.getByTestId("colours").textContent(), "");
      await app.page.evaluate(() => (window.copilotErrors = []));
    });

    flow("pauses at an interrupt and resumes with the answer", {}, async (app) => {
      await app.say("approve");
      await app.page.getByRole("button", { name: "Refuse" }).click();
      await app.shows("The demo refund was not approved.");
      await app.page.getByTestId("approval").waitFor({ state: "detached" });
    });

    flow("shares state in both directions", {}, async (app) => {
      await app.say("state");
      await app.page.getByText("counter: 1").waitFor();
      await app.ready();
      await app.page.getByRole("button", { name: "Set the counter" }).click();
      await app.say("state");
      await app.page.getByText("counter: 42").waitFor();
    });

    flow("stops a run, upstream too, and goes on afterwards", { agentId: "puppet" }, async (app) => {
      await app.say("Go on for ever");
      const reply = (await puppet.replyTo("Go on for ever")).say("And so");
      await app.shows("And so");
      await app.page.getByTestId("copilot-send-button").click();
      await eventually("the upstream request to close", () => reply.closed);

      await app.say("Be brief");
      (await puppet.replyTo("Be brief")).say("Yes").finish();
      await app.shows("Yes");
    });

    flow("has the conversation and its state after a reload", {}, async (app) => {
      await app.say("tool");
      await app.shows("The tool answered: the page is now teal");
      await app.say("state");
      await app.shows("The shared counter is now 1.");
      const before = await app.transcript();

      await app.reload();
      await app.shows("The shared counter is now 1.");
      await app.page.getByText("counter: 1").waitFor();
      assert.deepEqual(await app.transcript(), before);
      assert.equal(await app.page.getByTestId("colours").textContent(), "", "the tool ran again");
    });

    flow("asks again after a reload while paused", {}, async (app) => {
      await app.say("approve");
      await app.page.getByTestId("approval").waitFor();

      await app.reload();
      await app.page.getByText("Approve a demo refund of $40?").waitFor();
      await app.ready();
      await app.page.getByRole("button", { name: "Approve" }).click();
      await app.shows("The demo refund was approved.");
    });

    flow("picks the answer up after a reload in mid-run", { agentId: "puppet" }, async (app) => {
      await app.say("Count");
      const reply = (await puppet.replyTo("Count")).say("One");
      await app.shows("One");

      await app.reload();
      reply.say(" two");
      await app.shows("One two");
      reply.say(" three").finish();
      await app.shows("One two three");
      assert.deepEqual(await app.transcript(), ["user: Count", "assistant: One two three"]);
    });

    flow("stops a run that it picked up after a reload", { agentId: "puppet" }, async (app) => {
      await app.say("Ramble");
      const reply = (await puppet.replyTo("Ramble")).say("Well");
      await app.shows("Well");

      await app.reload();
      await app.shows("Well");
      await app.page.getByTestId("copilot-send-button").click();
      await eventually("the upstream request to close", () => reply.closed);
      await app.ready();
    });

    flow("shows suggestions that saw the answer, and lists no thread for them", { agentId: "puppet", suggest: "yes" }, async (app) => {
      await app.say(`Plan a trip by ${transport}`);
      (await puppet.replyTo(`Plan a trip by ${transport}`)).say(`Go north by ${transport}`).finish();
      const suggesting = await puppet.replyTo(new RegExp(`Go north by ${transport}.*Offer follow-ups`, "s"));
      const call = { name: "copilotkitSuggest", arguments: JSON.stringify({ suggestions: [{ title: "How far north?", message: "How far?" }] }) };
      suggesting.send({ tool_calls: [{ index: 0, id: "c1", function: call }] }).finish("tool_calls");
      await app.page.getByRole("button", { name: "How far north?" }).waitFor();
      const { body } = await gateway.request("GET", "/v1/threads", undefined, { authorization: `Bearer ${app.token}` });
      assert.deepEqual(body.threads.map(({ id }) => id), [app.threadId]);
    });

    flow("archives a thread, which then stays out of the list", {}, async (app) => {
      await app.say("think");
      await app.shows("this is the answer.");
      await app.ready();
      await app.reload();
      await app.page.getByTestId(app.threadId).getByRole("button", { name: "Archive" }).click();
      await eventually("the thread to be archived", async () => (await app.stored()).body.archived);
      await app.reload();
      await app.shows("this is the answer.");
      await app.page.locator("[data-testid=threads][aria-busy=false]").waitFor({ state: "attached" });
      assert.equal(await app.page.getByTestId(app.threadId).count(), 0);
    });

    flow("lists, renames and deletes its own threads only", {}, async (app, test) => {
      await app.say("think");
      await app.shows("this is the answer.");
      await app.ready();
      await app.reload();
      const row = app.page.getByTestId(app.threadId);
      await row.getByText("unnamed").waitFor();

      const stranger = await App.open(test, { site, gateway, transport });
      await stranger.page.locator("[data-testid=threads][aria-busy=false]").waitFor({ state: "attached" });
      assert.equal(await stranger.page.getByTestId(app.threadId).count(), 0);

      await row.getByRole("button", { name: "Rename" }).click();
      await row.getByText("Trip to Oslo").waitFor();
      await eventually("the name to be stored", async () => (await app.stored()).body.name === "Trip to Oslo");

      await row.getByRole("button", { name: "Delete" }).click();
      await row.waitFor({ state: "detached" });
      await eventually("the thread to be gone", async () => (await app.stored()).status === 404);
    });
  });
}
