import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { applyPatch } from "../../src/playground/patch.js";
import { startGateway } from "../e2e/support/gateway.js";
import { eventually } from "../e2e/support/process.js";
import { startPuppet } from "../e2e/support/puppet.js";
import { jwt, tokenFor } from "../e2e/support/tokens.js";
import { launchBrowser, openTab } from "./browser.js";

let puppet, gateway, browser;

before(async () => {
  puppet = await startPuppet();
  const toml = `
    [server]
    default_agent = "demo"
    ${jwt.config}
    [agents.demo]
    kind = "demo"
    ${puppet.agent("puppet")}
  `;
  gateway = await startGateway(toml, { env: jwt.env });
  browser = await launchBrowser();
});

after(() => Promise.all([browser?.close(), gateway?.stop(), puppet?.stop()]));

const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const status = (page, value) => page.locator(`#status[data-status=${value}]`).waitFor();
const shows = (page, text) => page.locator("#transcript").getByText(text).waitFor();
const transcript = (page) => page.locator("#transcript > li").allTextContents();

async function say(page, text) {
  await page.getByLabel("Message", { exact: true }).fill(text);
  await press(page, "Send");
}

async function signIn(page) {
  await page.getByLabel("Token").fill(await tokenFor(randomUUID()));
  await page.getByLabel("Token").press("Enter");
}

/** A test in a tab of its own, signed in as a new user. */
function flow(name, agent, steps) {
  it(name, async (test) => {
    const { page, faults } = await openTab(test, browser);
    await page.goto(gateway.url);
    await signIn(page);
    await page.locator("#agent").selectOption(agent);
    await steps(page);
    assert.deepEqual(faults, []);
  });
}

describe("the playground", () => {
  it("says that it needs a token, and works once it has one", async (test) => {
    const { page } = await openTab(test, browser);
    const response = await page.goto(gateway.url);
    assert.match(response.headers()["content-security-policy"], /default-src 'none'; script-src 'self';/);
    await page.getByRole("alert").getByText("HTTP 401").waitFor();
    await signIn(page);
    await press(page, "Update the state");
    await shows(page, "The shared counter is now 1.");
    assert.equal(await page.getByRole("alert").count(), 0);
  });

  flow("shows reasoning apart from the answer, and times each event", "demo", async (page) => {
    await say(page, "think");
    await shows(page, "this is the answer.");
    await status(page, "idle");
    assert.match(await page.locator("[data-role=reasoning]").textContent(), /wants to see reasoning/);
    const types = await page.locator("#events .type").allTextContents();
    assert.deepEqual([types[0], types.at(-1)], ["RUN_STARTED", "RUN_FINISHED"]);
    assert.equal(types.filter((type) => type === "TEXT_MESSAGE_CONTENT").length, 1, "deltas share a row");
    for (const time of await page.locator("#events time").allTextContents()) assert.match(time, /^[\d.]+ m?s$/);

    await page.locator("#events").getByText("RUN_FINISHED").click();
    await page.locator("#events pre").getByText('"type": "success"').waitFor();
  });

  flow("shows the state as it changes", "demo", async (page) => {
    for (const counter of [1, 2]) {
      await say(page, "state");
      await shows(page, `The shared counter is now ${counter}.`);
      assert.deepEqual(JSON.parse(await page.locator("#state").textContent()), { counter });
    }
  });

  flow("takes the result of a client tool, also after a reload", "demo", async (page) => {
    await say(page, "tool");
    await page.getByLabel("Tool result").waitFor();
    await page.reload();
    await page.getByLabel("Tool result").fill("12 degrees");
    await press(page, "Send result");
    await shows(page, "The tool answered: 12 degrees");
  });

  flow("answers or declines an interrupt, also after a reload", "demo", async (page) => {
    await say(page, "approve");
    await status(page, "paused");
    await page.reload();
    await press(page, "Resume");
    await shows(page, "The demo refund was approved.");

    await say(page, "approve");
    await press(page, "Decline");
    await shows(page, "The demo refund was not approved.");
  });

  flow("reports a failed run and goes on", "demo", async (page) => {
    await say(page, "fail");
    await status(page, "failed");
    await page.getByRole("alert").waitFor();
    await say(page, "state");
    await shows(page, "The shared counter is now 1.");
  });

  flow("reattaches after a reload in mid-run, and stops the run", "puppet", async (page) => {
    await say(page, "Count");
    const reply = (await puppet.replyTo("Count")).say("One");
    await shows(page, "One");
    await page.reload();
    reply.say(" two");
    await shows(page, "One two");

    await press(page, "Stop");
    await status(page, "stopped");
    await eventually("the upstream request to close", () => reply.closed);
    assert.deepEqual(await transcript(page), ["Count", "One two"]);
  });

  flow("reopens, renames and deletes a thread", "demo", async (page) => {
    await say(page, "think first");
    await shows(page, "this is the answer.");
    await status(page, "idle");
    const before = await transcript(page);
    await page.locator("#agent").selectOption("puppet");
    assert.deepEqual(await transcript(page), []);

    await press(page, "think first");
    await shows(page, "this is the answer.");
    await status(page, "idle");
    assert.deepEqual(await transcript(page), before);
    assert.equal(await page.locator("#agent").inputValue(), "demo");

    page.on("dialog", (dialog) => dialog.accept("Trip to Oslo"));
    await press(page, "Rename");
    await page.getByRole("button", { name: "Trip to Oslo" }).hover();
    await press(page, "Delete");
    await page.locator(".thread").waitFor({ state: "detached" });
    assert.deepEqual(await transcript(page), []);
  });

  flow("keeps markup from users and agents as text", "puppet", async (page) => {
    const markup = (from) => `<b id="${from}">${from}</b> &amp; <img src=x>`;
    await say(page, markup("user"));
    const call = { index: 0, id: "c1", function: { name: "get_weather", arguments: JSON.stringify({ city: "<b>city</b>" }) } };
    const reply = await puppet.replyTo(markup("user"));
    reply.send({ reasoning_content: markup("reasoning") }).say(markup("agent")).send({ tool_calls: [call] }).finish("tool_calls");
    await page.getByLabel("Tool result").fill(markup("result"));
    await press(page, "Send result");
    (await puppet.replyTo(markup("result"))).say("Done").finish();
    await shows(page, "Done");

    for (const view of ["streamed", "reopened"]) {
      if (view === "reopened") await page.reload();
      for (const text of [...["user", "reasoning", "agent", "result"].map(markup), "<b>city</b>"]) await shows(page, text);
      await status(page, "idle");
      await page.locator("#threads").getByText(markup("user")).waitFor();
      for (const row of await page.locator("#events summary").all()) await row.click();
      await page.locator("#events pre").getByText("<img src=x>").first().waitFor();
      assert.equal(await page.locator("b, img[src=x]").count(), 0, view);
    }
  });
});

describe("the playground's JSON Patch", () => {
  it("applies each operation, with escaped keys and array positions", () => {
    const document = { "a/b": [1, 3], "~": "tilde", old: true };
    const patched = applyPatch(document, [
      { op: "add", path: "/a~1b/1", value: 2 },
      { op: "add", path: "/a~1b/-", value: 4 },
      { op: "replace", path: "/a~1b/0", value: 0 },
      { op: "copy", from: "/a~1b", path: "/copy" },
      { op: "remove", path: "/copy/1" },
      { op: "move", from: "/~0", path: "/moved" },
      { op: "remove", path: "/old" },
    ]);
    assert.deepEqual(patched, { "a/b": [0, 2, 3, 4], copy: [0, 3, 4], moved: "tilde" });
    assert.deepEqual(document, { "a/b": [1, 3], "~": "tilde", old: true });
    assert.equal(applyPatch(document, [{ op: "replace", path: "", value: 7 }]), 7);
  });

  it("treats __proto__ as an ordinary key", () => {
    assert.equal(JSON.stringify(applyPatch({}, [{ op: "add", path: "/__proto__", value: 1 }])), '{"__proto__":1}');
    assert.throws(() => applyPatch({}, [{ op: "add", path: "/__proto__/x", value: 1 }]), /missing member/);
  });
});
