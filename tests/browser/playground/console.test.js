// Ratings, the approver's inbox, and what an operator can find out.
import assert from "node:assert/strict";
import { eventually } from "../../e2e/support/process.js";
import { flow, oversee, world } from "./visitor.js";

const rowsOf = ({ page }) => page.locator("#screen tbody tr");
const lists = (visitor, count) =>
  eventually(`${count} rows`, async () => (await rowsOf(visitor).count()) === count && !(await visitor.page.getByText("Loading…").isVisible()));

async function filter({ page }, label, value) {
  const control = page.locator("#screen").getByLabel(label, { exact: true });
  if (await control.evaluate((node) => node.tagName === "SELECT")) return control.selectOption(value);
  await control.fill(value);
  await control.blur();
}

flow("a rating and its comment are kept, and lead an operator to the answer, also once it is set aside", "shop", async (visitor, openAs) => {
  const { page } = visitor;
  const comment = "<b>Too</b> short";
  await visitor.hears("rate me", "re: rate me");
  await visitor.doubleClick("Bad answer");
  await page.getByLabel("Comment", { exact: true }).fill("it is hunter2");
  await visitor.press("Save comment");
  await visitor.isTold("Not saved");
  await page.getByLabel("Comment", { exact: true }).fill(comment);
  await visitor.press("Save comment");
  await page.getByRole("button", { name: comment }).waitFor();
  await page.reload();
  await page.getByRole("button", { name: "Bad answer", pressed: true }).waitFor();
  await visitor.press("Regenerate");
  await visitor.shows("Set aside: 1 message");

  const operator = await openAs("operate", { view: "runs", caller: visitor.caller });
  await lists(operator, 2);
  await filter(operator, "Rating", "down");
  await lists(operator, 1);
  await operator.goTo("Feedback");
  await filter(operator, "Caller", visitor.caller);
  await lists(operator, 1);
  await rowsOf(operator).getByText(comment).waitFor();
  await rowsOf(operator).getByRole("link").click();
  await operator.page.locator(".version .given").getByText(comment).waitFor();
});

flow("an operator finds a failed and a slow run, sees that a tool took the time, and can open a user's link", "shop", async (visitor, openAs) => {
  const [slow] = await visitor.hasThreads(['search {"takesMs":400}'], "shop");
  await visitor.hasThreads(["fail", "state"]);
  await visitor.menu();
  assert.equal(await visitor.page.locator("#screens a:visible").count(), 0);

  const operator = await openAs("operate", { thread: slow });
  const { page } = operator;
  await page.locator(".review").getByText("got: search done").waitFor();
  assert.deepEqual((await oversee(`audit?action=forbidden&caller=${operator.caller}`)).events, []);
  await page.getByRole("link", { name: visitor.caller }).click();
  await lists(operator, 3);
  await filter(operator, "Outcome", "error");
  await lists(operator, 1);
  assert.match(await rowsOf(operator).textContent(), /error upstream error/);
  await filter(operator, "Outcome", "");
  await filter(operator, "To", "2020-01-01T00:00");
  await page.getByText("No run matches.").waitFor();
  await filter(operator, "To", "");
  await filter(operator, "Slower than", "soon");
  await operator.isTold("slowerThan");
  await filter(operator, "Slower than", "300ms");
  await filter(operator, "Agent", "shop");
  await page.reload();
  await lists(operator, 1);

  await rowsOf(operator).getByRole("link").click();
  await page.locator(".review .timeline").waitFor();
  assert.deepEqual(await page.locator(".review .timeline strong").allTextContents(), ["Turn 1", "search", "Turn 2"]);
  const [, figure, unit] = /([\d.]+) (m?s)/.exec(await page.locator(".review .timeline .call .took").textContent());
  assert.ok(unit === "s" || Number(figure) >= 390);
  assert.equal(await page.locator(".review").getByRole("button", { name: /Edit|Regenerate|answer/ }).count(), 0);
});

flow("usage has totals and small costs, and the audit trail is filtered and paged once for a double click", "puppet", async (visitor, openAs) => {
  await visitor.say("Bill");
  (await world.puppet.replyTo("Bill")).say("Billed").frame({ usage: { prompt_tokens: 20, completion_tokens: 1 } }).finish();
  await visitor.shows("Billed");
  await visitor.inspecting(async () => {
    await visitor.page.getByLabel("Timelines").check();
    await visitor.page.locator("#runs").getByText("20 in, 1 out").waitFor();
  });
  const [searched] = await visitor.hasThreads([[..."abc"].map((key) => `search {"${key}":1}`).join("\n")], "shop");

  const operator = await openAs("operate", { view: "usage", caller: visitor.caller });
  const { page } = operator;
  await filter(operator, "Group usage by", "agent");
  await rowsOf(operator).getByText("puppet").waitFor();
  assert.deepEqual(await rowsOf(operator).filter({ hasText: "puppet" }).locator("td").allTextContents(), ["puppet", "1", "21", "0", "0.00021"]);
  assert.match(await page.locator(".totals").textContent(), /Runs2Tokens\d+Cost0\.00021/);
  assert.ok((await page.locator(".chart li").evaluateAll((bars) => bars.map((bar) => bar.ariaLabel))).some((label) => /: [1-9][\d,]* tokens/.test(label)));

  await page.route(/admin\/audit/, (route) => route.fallback({ url: `${route.request().url()}${route.request().url().includes("?") ? "&" : "?"}limit=1` }));
  await operator.goTo("Audit trail");
  await filter(operator, "Action", "tool_call");
  await filter(operator, "Thread", searched);
  await lists(operator, 1);
  await operator.doubleClick("Show earlier");
  await lists(operator, 2);
  await page.route(/admin\/audit/, (route) => route.abort(), { times: 1 });
  await operator.press("Show earlier");
  await operator.press("Try again");
  await lists(operator, 3);
  assert.equal(new Set(await rowsOf(operator).filter({ hasText: "decision: run" }).allTextContents()).size, 3);
});

flow("an approver decides each call once, and its owner sees it wait and then run", "shop", async (visitor, openAs) => {
  const { name } = visitor;
  await visitor.say([..."abcd"].map((key) => `payout {"${key}":"${name}"}`).join("\n"));
  await visitor.shows("payout waits for approval");
  await visitor.status("idle");
  assert.equal(await visitor.page.getByRole("button", { name: "Approve", exact: true }).count(), 0);

  const approver = await openAs("supervisor", {});
  await approver.goTo("Approvals");
  const form = (key) => approver.page.locator(".prompt", { hasText: visitor.caller }).filter({ hasText: `"${key}":` });
  const press = (key, label) => form(key).getByRole("button", { name: label, exact: true });
  await press("a", "Approve").dblclick({ delay: 80 });
  await form("a").getByText("Approved", { exact: true }).waitFor();
  assert.equal(await approver.page.locator(".prompt.answered", { hasText: visitor.caller }).count(), 1);

  await form("b").getByLabel("Reason for declining").fill("Not on a Friday");
  await approver.cutAnswerTo(/v1\/approvals\/./);
  await press("b", "Decline").click();
  await form("b").getByText("confirmation was lost").waitFor();

  await press("c", "Edit arguments").click();
  await approver.page.getByLabel("Arguments").fill(`{"edited": "${name}"}`);
  await approver.page.locator(".prompt:has([aria-label=Arguments])").getByRole("button", { name: "Approve" }).click();
  await approver.page.getByText("Approved with your edit").waitFor();

  await visitor.shows("Not on a Friday");
  await eventually("one call waits", async () => world.till.did(name).length === 2 && (await visitor.page.getByRole("button", { name: "Withdraw" }).count()) === 1);
  await visitor.press("Withdraw");
  await visitor.shows("withdrew the request");
  await form("d").getByText("Closed").waitFor();
  assert.deepEqual(world.till.did(name), [`{"a":"${name}"}`, `{"edited":"${name}"}`]);
});

flow("accounts are connected from a pause, and one is disconnected for a double click", "mail", async (visitor) => {
  const { page } = visitor;
  const connected = async () => (await visitor.call("GET", "/v1/connections")).connections.map(({ server }) => server);
  async function connect(account, meanwhile) {
    await visitor.say("read_mail {}");
    const [provider] = await Promise.all([page.context().waitForEvent("page"), visitor.doubleClick("Connect")]);
    await meanwhile();
    await provider.getByRole("link", { name: account }).click();
    await visitor.shows(`got: the mail of ${account}`);
    assert.deepEqual([await provider.evaluate("opener"), page.context().pages().length], [null, 2]);
    await provider.close();
  }
  await connect("ada", () => page.reload().then(() => visitor.status("paused")));
  // This server's code comes back by way of its `return_url`.
  await visitor.pick("post");
  await connect("bo", () => visitor.cutAnswerTo(/v1\/connections\/post/));

  await visitor.goTo("Accounts");
  await visitor.cutAnswerTo(/v1\/connections\/mail/);
  await page.locator(".account", { hasText: "mail" }).getByRole("button", { name: "Disconnect" }).dblclick({ delay: 80 });
  await page.getByText("Disconnected", { exact: true }).waitFor();
  assert.deepEqual(await connected(), ["post"]);
  await visitor.pick("mail");
  await visitor.say("read_mail {}");
  await visitor.press("Decline");
  await visitor.shows("Result: declined");
});
