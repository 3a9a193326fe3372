// Finding the way among threads and users.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { eventually } from "../../e2e/support/process.js";
import { tokenFor } from "../../e2e/support/tokens.js";
import { flow } from "./visitor.js";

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

flow("another user gets neither the thread nor the draft", "demo", async (visitor) => {
  await visitor.hears("think privately", "this is the answer.");
  await visitor.box.fill("a secret");
  await visitor.signIn(await tokenFor(randomUUID()));
  assert.deepEqual([await visitor.box.inputValue(), await visitor.transcript(), visitor.threadId], ["", [], null]);
  assert.equal(await visitor.page.locator(".thread").count(), 0);
});

flow("a long list has dates and search, keeps its place, and is one tab stop", "demo", async (visitor) => {
  const { page } = visitor;
  await visitor.hasThreads(Array.from({ length: 55 }, (_, index) => `state ${index}.`));
  await page.reload();
  await hasFocus(visitor.box);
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

flow("only an operator is offered usage and the audit trail", "demo", async (visitor) => {
  const { page } = visitor;
  await visitor.say("approve");
  await visitor.press("Approve");
  await visitor.shows("was approved.");
  const { threadId } = visitor;
  await visitor.menu();
  assert.equal(await page.getByRole("button", { name: "Usage and audit" }).count(), 0);
  await visitor.signIn(await tokenFor(randomUUID(), "operate"));
  await visitor.open("Usage and audit");
  await page.locator("#audit-rows tr", { hasText: threadId }).getByText("decision: approved").waitFor();
  await page.getByLabel("Group usage by").selectOption("agent");
  await page.locator("#usage-rows").getByText("demo").waitFor();
  assert.match(await page.locator("#chart li").last().getAttribute("aria-label"), /: [1-9][\d,]* tokens/);
});
