// Sending messages and answers, and what happens when that fails.
import assert from "node:assert/strict";
import { flow, world } from "./visitor.js";

flow("a refused message stays in the box, and the agent gets it once", "puppet", async (visitor) => {
  const { page } = visitor;
  const refuse = (status) => (route) => route.fulfill({ status, json: { error: { message: `refusal ${status}` } } });
  for (const [refusal, told] of [...[429, 409, 422, 401].map((status) => [refuse(status), `refusal ${status}`]), [(route) => route.abort(), "cannot be reached"]]) {
    await page.route(/v1\/ag-ui/, refusal, { times: 1 });
    await visitor.say("Pay");
    await visitor.isTold(new RegExp(`Not sent.*${told}`));
    assert.deepEqual([await visitor.box.inputValue(), await visitor.transcript()], ["Pay", []]);
  }
  await visitor.signIn(`Bearer ${visitor.token}`);
  await visitor.pick("puppet");
  await visitor.press("Send");
  const reply = await world.puppet.replyTo("Pay");
  reply.say("Paid").finish();
  await visitor.shows("Paid");
  assert.deepEqual([reply.messages.length, await visitor.box.inputValue()], [1, ""]);
});

flow("a message that a guard blocks comes back to the box", "demo", async (visitor) => {
  for (const shown of [[], ["state", "The shared counter is now 1."]]) {
    await visitor.say("it is hunter2");
    await visitor.isTold("Not sent");
    assert.deepEqual([await visitor.box.inputValue(), await visitor.transcript()], ["it is hunter2", shown]);
    await visitor.hears("state", `now ${shown.length / 2 + 1}.`);
  }
});

flow("client tools that are not JSON cost neither a message nor a result", "demo", async (visitor) => {
  const { page } = visitor;
  const tools = page.locator("#tools");
  const valid = await tools.inputValue();
  const setTools = (text) => visitor.inspecting(async () => {
    if (!(await tools.isVisible())) await page.getByText("Client tools", { exact: true }).click();
    await tools.fill(text);
  });
  await visitor.box.fill("tool");
  for (const [button, field, typed] of [["Send", visitor.box, "tool"], ["Send result", page.getByLabel("Tool result"), "12 degrees"]]) {
    await field.fill(typed);
    await setTools("[{");
    await visitor.press(button);
    await visitor.isTold("not valid JSON");
    assert.equal(await field.inputValue(), typed);
    await setTools(valid);
    await visitor.press(button);
  }
  await visitor.shows("The tool answered: 12 degrees");
});

flow("a double click sends once, and two calls of one tool are told apart after a reload", "puppet", async (visitor) => {
  const { page } = visitor;
  await visitor.box.fill("Both");
  await page.getByRole("button", { name: "Send", exact: true }).dblclick({ delay: 150 });
  const calls = ["Oslo", "Rome"].map((city, index) => ({ index, id: city, function: { name: "get_weather", arguments: JSON.stringify({ city }) } }));
  (await world.puppet.replyTo("Both")).send({ tool_calls: calls }).finish("tool_calls");
  await page.locator(".prompt").first().waitFor();
  await page.reload();
  for (const [city, weather] of [["Rome", "sun"], ["Oslo", "snow"]]) {
    const form = page.locator(".prompt", { hasText: city });
    await form.getByLabel("Tool result").fill(weather);
    await form.getByRole("button", { name: "Send result" }).click();
  }
  const reply = await world.puppet.replyTo("sun");
  reply.finish();
  assert.deepEqual(reply.messages.slice(2).map(({ tool_call_id, content }) => `${tool_call_id} ${content}`), ["Oslo snow", "Rome sun"]);
});

flow("an approval is given or declined, also after a reload", "demo", async (visitor) => {
  await visitor.say("approve");
  await visitor.status("paused");
  await visitor.page.reload();
  await visitor.press("Approve");
  await visitor.shows("The demo refund was approved.");
  await visitor.say("approve");
  await visitor.press("Decline");
  await visitor.shows("The demo refund was not approved.");
});

flow("a form is built from the schema, and a mistake in it is not sent", "asker", async (visitor) => {
  const { page } = visitor;
  const properties = {
    seat: { enum: ["aisle", "window"], enumNames: ["On the aisle", "By the window"] },
    bags: { anyOf: [{ type: "integer" }, { type: "null" }], title: "Bags" },
    meal: { type: "boolean" },
    traveller: { type: "object", properties: { name: { type: "string" } }, required: ["name"] },
    extras: { type: "array" },
    unused: { type: "string" },
    mail: { type: "string", format: "email" },
    code: { type: "string", minLength: 3 },
    days: { type: "array", items: { anyOf: [{ const: "mo", title: "Monday" }, { const: "tu", title: "Tuesday" }] }, minItems: 1 },
  };
  await visitor.say(JSON.stringify({ type: "object", description: "First see https://example.com/terms.", properties, required: ["seat", "days"] }));
  assert.equal(await page.locator(".prompt a").getAttribute("href"), "https://example.com/terms");
  assert.deepEqual(await page.locator(".required").allTextContents(), ["seat", "name", "days"]);
  await page.getByLabel("seat").selectOption({ label: "By the window" });
  for (const [label, wrong, right] of [["mail", "ada", "ada@example.com"], ["code", "ab", "abc"]]) {
    await page.getByLabel(label, { exact: true }).fill(wrong);
    assert.ok(await page.getByLabel(label, { exact: true }).evaluate((box) => !box.validity.valid), label);
    await page.getByLabel(label, { exact: true }).fill(right);
  }
  assert.match(await page.getByLabel("Monday").evaluate((box) => box.validationMessage), /at least 1/);
  await page.getByLabel("Tuesday").check();
  await page.getByLabel("Bags").fill("2");
  await page.getByLabel("meal").check();
  await page.getByLabel("name", { exact: true }).fill("Ada");
  await page.getByLabel("extras").fill('["wifi",]');
  await visitor.press("Resume");
  assert.match(await page.getByLabel("extras").evaluate((box) => box.validationMessage), /not the JSON/);
  await page.getByLabel("extras").fill('["wifi"]');
  await visitor.press("Resume");
  await visitor.shows('{"seat":"window","bags":2,"meal":true,"traveller":{"name":"Ada"},"extras":["wifi"],"mail":"ada@example.com","code":"abc","days":["tu"]}');
});

flow("a tab that is behind does not put the state back, and an edit of the state goes along", "demo", async (visitor, openAnother) => {
  await visitor.hears("state", "now 1.");
  const behind = await openAnother();
  await behind.shows("now 1.");
  await behind.status("idle");
  await behind.hide();
  await visitor.hears("state", "now 2.");
  await behind.hears("state", "now 3.");
  assert.deepEqual(JSON.parse(await behind.page.locator("#state").inputValue()), { counter: 3 });
  await behind.inspecting(() => behind.page.locator("#state").fill('{"counter": 40}'));
  await behind.hears("state", "now 41.");
});

flow("a second tab follows a run, a pause, its answer and the deletion", "demo", async (visitor, openAnother) => {
  await visitor.hears("state", "now 1.");
  const second = await openAnother();
  await second.box.fill("a draft");
  await visitor.say("approve");
  await second.status("paused");
  await visitor.press("Approve");
  await second.shows("was approved.");
  await second.status("idle");
  assert.deepEqual([await second.transcript(), await second.page.locator(".prompt").count()], [await visitor.transcript(), 0]);
  visitor.page.on("dialog", (dialog) => dialog.accept());
  await visitor.press("Delete");
  await second.isTold("deleted");
  assert.deepEqual([await second.transcript(), await second.box.inputValue()], [[], "a draft"]);
});

flow("a message to a thread that another tab has paused is not lost", "demo", async (visitor, openAnother) => {
  await visitor.hears("state", "now 1.");
  const behind = await openAnother();
  await behind.shows("now 1.");
  await behind.status("idle");
  await behind.hide();
  await visitor.say("approve");
  await visitor.status("paused");
  await behind.say("too late");
  await behind.isTold("Not sent");
  await behind.shows("Approve a demo refund");
  assert.deepEqual([await behind.box.inputValue(), await behind.transcript()], ["too late", await visitor.transcript()]);
});
