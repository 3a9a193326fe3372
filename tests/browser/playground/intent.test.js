// The page does what its user asked for, once, and nothing else.
import assert from "node:assert/strict";
import { eventually } from "../../e2e/support/process.js";
import { flow, world } from "./visitor.js";

const RUN = /v1\/ag-ui/;
const LONG = "1234567890123456789";

flow("a double click approves one call, and the answers that are shown are those that are sent", "shop", async (visitor) => {
  const { page, name } = visitor;
  const ask = `refund {"a":"${name}"}\nrefund {"b":"${name}"}\nrefund {"c":"${name}"}`;
  const outcomes = () => page.locator(".prompt .outcome strong").allTextContents();
  await visitor.say(ask);
  await visitor.doubleClick("Approve");
  assert.deepEqual(await outcomes(), ["Approved"]);
  await page.getByRole("button", { name: "Approve", exact: true }).first().focus();
  await page.keyboard.press("Enter");
  await page.keyboard.press("Enter");
  assert.deepEqual(await outcomes(), ["Approved", "Approved"]);

  await visitor.open("New thread");
  await page.goBack();
  await visitor.press("Change", 1);
  await visitor.press("Decline");
  assert.deepEqual([await outcomes(), world.till.did(name)], [["Approved", "Declined"], []]);
  await visitor.cutAnswerTo(RUN);
  await visitor.doubleClick("Decline");
  await visitor.shows("got: refund done");
  assert.deepEqual([world.till.did(name), await page.locator("#problem").isHidden()], [[`{"a":"${name}"}`], true]);
});

flow("an edit starts from the call's arguments, and its numbers arrive as typed", "shop", async (visitor) => {
  const { page, name } = visitor;
  const box = page.getByLabel("Arguments");
  await visitor.say(`refund {"order":${LONG},"amount":90,"for":"${name}"}`);
  await visitor.press("Edit arguments");
  const original = await box.inputValue();
  await box.fill(original.replace('": 90', `": ${LONG}${LONG}`));
  assert.match(await box.evaluate((node) => node.validationMessage), /more digits/);
  await box.fill(original.replace('": 90', '": 9007199254740993'));
  await visitor.press("Approve");
  await visitor.shows("got: refund done");
  assert.deepEqual(world.till.did(name), [`{"order":${LONG},"amount":9007199254740993,"for":"${name}"}`]);
});

flow("a state is applied as typed: long numbers, a removed key, and nothing at all", "asker", async (visitor) => {
  const { page } = visitor;
  const state = page.locator("#state");
  const stored = async () => {
    const response = await fetch(`${world.gateway.url}/v1/threads/${visitor.threadId}`, { headers: { authorization: `Bearer ${visitor.token}` } });
    return /"state":(\{.*?\})/.exec(await response.text())[1];
  };
  await visitor.inspecting(() => state.fill(`{"id": ${LONG}, "extra": 1}`));
  await visitor.say('{"type":"object","properties":{"count":{"type":"integer"}}}');
  await page.getByLabel("count").fill(LONG);
  assert.equal(await stored(), `{"id":${LONG},"extra":1}`);
  await page.reload();
  await page.getByLabel("count").fill(LONG);
  await visitor.inspecting(async () => state.fill((await state.inputValue()).replace(/,\s*"extra": 1/, "")));
  await visitor.press("Resume");
  await visitor.shows(/\{"count":\d/);
  assert.ok(world.asker.requests.at(-1).includes(`{"count":${LONG}}`));
  assert.equal(await stored(), `{"id":${LONG}}`);

  await visitor.status("idle");
  await visitor.inspecting(() => state.fill("{}"));
  await visitor.say('{"type":"boolean"}');
  await visitor.status("paused");
  assert.deepEqual([await stored(), await state.inputValue(), await page.locator("#state-edited").getAttribute("hidden")], ["{}", "{}", ""]);
});

flow("a message whose answer is lost or late runs once, and the next one is a new turn", "shop", async (visitor) => {
  const { page } = visitor;
  await visitor.cutAnswerTo(RUN);
  await visitor.hears("one", "re: one");

  const halve = async (route) => {
    const response = await route.fetch();
    const body = await response.text();
    await route.fulfill({ response, body: body.slice(0, body.length / 2) });
  };
  await page.route(RUN, halve, { times: 1 });
  await visitor.hears("two", "re: two");

  // Nobody can say what became of it until the store answers again, and the page is reloaded before that.
  let endOutage;
  await page.route(RUN, async (route) => {
    await route.fetch();
    endOutage = await visitor.outageOf(/v1\/threads/);
    await route.abort();
  }, { times: 1 });
  await visitor.say("three");
  await eventually("the answer is lost", () => endOutage);
  await page.reload();
  await visitor.shows("Sending…");
  endOutage();
  await visitor.shows("re: three");
  await visitor.status("idle");

  let release;
  await page.route(RUN, (route) => route.fetch().then((response) => (release = () => route.fulfill({ response }))), { times: 1 });
  await visitor.say("four");
  await eventually("the answer is held", () => release);
  await visitor.open("New thread");
  await page.goBack();
  await visitor.shows("re: four");
  assert.equal(await visitor.box.inputValue(), "");
  await release();
  await visitor.hears("five", "re: five");
  assert.deepEqual([await visitor.storedQuestions(), await page.locator("#problem").isHidden()], [["one", "two", "three", "four", "five"], true]);
});

flow("a tab that is behind replaces no turn, even where a page's history counts", "branching", async (visitor, openAnother) => {
  await visitor.hears("one", "re: one");
  const behind = await openAnother();
  await behind.shows("re: one");
  await behind.status("idle");
  await behind.hide();
  await visitor.hears("two", "re: two");
  await behind.hears("three", "re: three");
  assert.deepEqual(await behind.transcript(), ["one", "re: one", "two", "re: two", "three", "re: three"]);
});

flow("setting turns aside takes a yes, and there is a way back to each version", "shop", async (visitor) => {
  const { page, name } = visitor;
  const search = `search {"for":"${name}"}`;
  await visitor.hears("first", "re: first");
  await visitor.hears(search, "got: search done");
  const [warning] = await Promise.all([visitor.confirms(false), visitor.press("Regenerate")]);
  assert.match(warning, /sets aside 4 messages, with calls of search.*not undone/);
  await Promise.all([visitor.confirms(), visitor.press("Regenerate")]);
  await visitor.shows("Set aside: 4 messages");
  await visitor.press("Edit");
  await visitor.hears("changed", "re: changed");
  await page.reload();
  await eventually("both versions are listed", async () => (await page.locator(".version").count()) === 2);
  assert.deepEqual(await visitor.transcript(), ["changed", "re: changed"]);

  await page.getByText("Set aside: 5 messages, with calls of search").click();
  await visitor.press("Go on from this version");
  const earlier = ["first", "re: first", search, "got: search done"];
  await eventually("that version is shown", async () => (await visitor.transcript()).join() === earlier.join());
  await visitor.hears("back again", "re: back again");
  assert.deepEqual(world.model.requests.at(-1).messages.map(({ content }) => content).filter(Boolean), [...earlier.toSpliced(3, 0, "search done"), "back again"]);
  await page.reload();
  await visitor.shows("Set aside: 2 messages");
  assert.deepEqual([await visitor.transcript(), world.till.did(name).length], [[...earlier, "back again", "re: back again"], 1]);
});

flow("a draft outlasts an edit and a reload, and so do the client tools", "shop", async (visitor) => {
  const { page } = visitor;
  await visitor.hears("asked", "re: asked");
  await visitor.box.fill("my draft");
  await visitor.press("Edit");
  await visitor.inspecting(async () => {
    await page.getByText("Client tools", { exact: true }).click();
    await page.locator("#tools").fill('[{"name": "mine", "description": "Mine"}]');
  });
  await page.reload();
  await visitor.shows("re: asked");
  await visitor.status("idle");
  assert.equal(await visitor.box.inputValue(), "asked");
  await visitor.hears("edited", "re: edited");
  assert.deepEqual([await visitor.box.inputValue(), await visitor.transcript()], ["my draft", ["edited", "re: edited"]]);
  assert.ok(world.model.requests.at(-1).tools.some((tool) => tool.function.name === "mine"));
});

flow("messages that are sent during a run are queued in their order, also across a reload", "puppet", async (visitor) => {
  const { page } = visitor;
  const queued = (count) => eventually(`${count} are queued`, async () => (await page.locator("#outbox").getByText("Queued").count()) === count);
  await visitor.say("Slow");
  const slow = (await world.puppet.replyTo("Slow")).say("Working");
  await visitor.shows("Working");
  await page.keyboard.type("Second\n\nThird\n");
  await queued(2);
  await page.reload();
  await queued(2);
  slow.finish();
  for (const question of ["Second", "Third"]) (await world.puppet.replyTo(question)).say(`${question} answer`).finish();
  await visitor.shows("Third answer");
  await queued(0);
  assert.deepEqual([await visitor.transcript(), await visitor.box.inputValue()], [["Slow", "Working", "Second", "Second answer", "Third", "Third answer"], ""]);
});
