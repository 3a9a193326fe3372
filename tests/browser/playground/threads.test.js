// Finding the way among threads and users.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { eventually } from "../../e2e/support/process.js";
import { flow, oversee, tokenFor } from "./visitor.js";

const hasFocus = (locator) => eventually("the focus", () => locator.evaluate((node) => node.matches(":focus")));

flow("Back, a pasted link and a quick switch each end in the right thread, with its own draft", "demo", async (visitor) => {
  const { page } = visitor;
  await visitor.hears("think first", "this is the answer.");
  const first = visitor.threadId;
  await visitor.box.fill("for the first");
  await visitor.open("New thread");
  assert.deepEqual([await visitor.box.inputValue(), await visitor.transcript()], ["", []]);
  await visitor.hears("state second", "now 1.");
  const second = visitor.threadId;

  await page.goBack();
  await visitor.shows("this is the answer.");
  assert.equal(await visitor.box.inputValue(), "for the first");
  await page.goto(page.url().replace(first, second));
  await visitor.shows("now 1.");

  let held;
  await page.route(new RegExp(`threads/${first}$`), (route) => (held = route), { times: 1 });
  await visitor.open("think first");
  await visitor.open("state second");
  await visitor.shows("now 1.");
  await held.continue();
  await visitor.hears("state", "now 2.");
  assert.deepEqual([visitor.threadId, (await visitor.transcript()).length], [second, 4]);
});

flow("another user gets neither the thread nor the draft, and nothing is asked for in their name", "demo", async (visitor) => {
  const { page } = visitor;
  await visitor.hears("think privately", "this is the answer.");
  await visitor.box.fill("a secret");
  await visitor.inspecting(() => page.locator("#state").fill('{"secret": 1}'));
  await visitor.signIn("not-a-token");
  await page.locator("#token-problem").getByText("HTTP 401").waitFor();
  assert.deepEqual([await visitor.box.inputValue(), await visitor.transcript()], ["", []]);

  const other = randomUUID();
  await visitor.signIn(tokenFor(other));
  await visitor.status("idle");
  assert.deepEqual([await visitor.box.inputValue(), await page.locator("#state").inputValue(), await visitor.transcript(), visitor.threadId], ["", "{}", [], null]);
  assert.deepEqual([await page.locator(".thread").count(), await page.locator("#caller").textContent()], [0, `jwt:${other}`]);
  assert.doesNotMatch(await page.evaluate("JSON.stringify(sessionStorage)"), /secret/);
  assert.deepEqual((await oversee(`audit?action=forbidden&caller=jwt:${other}`)).events, []);
});

flow("a thread that is opened during an outage comes when that is over", "shop", async (visitor) => {
  await visitor.hears("kept", "re: kept");
  await visitor.open("New thread");
  const end = await visitor.outageOf(/v1\//);
  await visitor.open("kept");
  await visitor.status("reconnecting");
  await visitor.say("meanwhile");
  end();
  await visitor.shows("re: meanwhile");
  assert.deepEqual(await visitor.transcript(), ["kept", "re: kept", "meanwhile", "re: meanwhile"]);
});

flow("an answer in a tab whose thread was deleted makes no thread, and the tab says so", "demo", async (visitor) => {
  await visitor.say("approve");
  await visitor.status("paused");
  await visitor.hide();
  // As late as can be, so that no poll that is under way tells the tab first.
  const path = `/v1/threads/${visitor.threadId}`;
  await visitor.page.route(new RegExp(`${path}$|v1/ag-ui`), (route) => visitor.call("DELETE", path).then(() => route.fallback()), { times: 1 });
  await visitor.press("Approve");
  await visitor.isTold("has been deleted");
  assert.deepEqual([visitor.threadId, (await visitor.call("GET", "/v1/threads")).threads], [null, []]);
});

flow("a long list misses no thread, has dates and search, keeps its place, and is one tab stop", "demo", async (visitor) => {
  const { page } = visitor;
  await visitor.hasThreads(["state 0."]);
  await page.reload();
  await hasFocus(visitor.box);
  await page.locator(".thread").waitFor({ state: "attached" });
  // More than a page of them, between two polls.
  await visitor.hide();
  await visitor.hasThreads(Array.from({ length: 54 }, (_, index) => `state ${index + 1}.`));
  await visitor.hide(false);
  await visitor.menu();
  await page.getByLabel("Search threads").fill("STATE 2.");
  await eventually("one thread is found", async () => (await page.locator(".thread .title").allTextContents()).join() === "state 2.");
  assert.match(await page.locator(".thread time").textContent(), /\d/);
  await page.getByLabel("Search threads").fill("");
  await visitor.press("Show older");
  await visitor.press("state 0.");
  await visitor.shows("now 1.");
  page.on("dialog", (dialog) => dialog.accept("Oldest"));
  await visitor.press("Rename");
  await visitor.menu();
  await page.getByRole("button", { name: "Oldest" }).waitFor();
  assert.equal(await page.locator(".thread").count(), 55);

  await page.getByLabel("Search threads").focus();
  await page.keyboard.press("Tab");
  await hasFocus(page.getByRole("button", { name: "Oldest" }));
  await page.keyboard.press("ArrowUp");
  await page.keyboard.press("Enter");
  await visitor.shows("state 1.");
  await visitor.status("idle");
  await page.keyboard.type("approve\n");
  await visitor.press("Approve");
  await visitor.shows("was approved.");
  await hasFocus(visitor.box);
  await visitor.press("Delete");
  await eventually("the thread is gone", async () => (await page.locator(".thread").count()) === 54);
  await hasFocus(visitor.box);
});
