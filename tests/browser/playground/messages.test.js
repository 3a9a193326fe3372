// What the playground shows of a conversation, and what can be done with its messages.
import assert from "node:assert/strict";
import { eventually } from "../../e2e/support/process.js";
import { flow, world } from "./visitor.js";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

flow("reasoning stands apart, events are timed, and a reopened run keeps its own figures", "demo", async (visitor) => {
  const { page } = visitor;
  await visitor.hears("think", "this is the answer.");
  assert.match(await page.locator("[data-role=reasoning]").textContent(), /wants to see reasoning/);
  const figures = await visitor.inspecting(async () => {
    const types = await page.locator("#events .type").allTextContents();
    assert.deepEqual([types[0], types.at(-1)], ["RUN_STARTED", "RUN_FINISHED"]);
    assert.equal(types.filter((type) => type === "TEXT_MESSAGE_CONTENT").length, 1, "deltas share a row");
    for (const time of await page.locator("#events time").allTextContents()) assert.match(time, /^[\d.]+ m?s$/);
    assert.equal(await page.locator("#events summary:not([tabindex='-1'])").count(), 1, "the list is one tab stop");
    await page.locator("#events").getByText("RUN_FINISHED").click();
    await page.locator("#events pre").getByText('"type": "success"').waitFor();
    return page.locator(".figures").textContent();
  });
  await page.reload();
  await visitor.shows("this is the answer.");
  await visitor.status("idle");
  assert.match(figures, /Duration\d/);
  assert.deepEqual([await page.locator(".figures").textContent(), await page.locator("#events-heading").textContent()], [figures, "Events, replayed"]);
});

flow("Markdown is formatted as it streams, and each paragraph runs in its own direction", "puppet", async (visitor) => {
  const prose = visitor.page.locator("[data-role=assistant] .text");
  await visitor.say("Format");
  const reply = (await world.puppet.replyTo("Format")).say("# Plan\n\n**Bold** and");
  await prose.locator("strong").waitFor();
  reply.say(` more\n\n| a | b |\n|---|--:|\n| ${"wide".repeat(60)} | 2 |\n\nمرحبا Rust عالم\n\n\`\`\`\n${"code ".repeat(60)}\n\`\`\``).finish();
  await prose.locator("pre").waitFor();
  assert.deepEqual([await prose.locator("h1").textContent(), await prose.locator("td").count()], ["Plan", 2]);
  assert.deepEqual([await prose.locator("p:dir(rtl)").count(), await prose.locator("p:dir(ltr)").count()], [1, 1]);
  assert.equal(await prose.locator("td").last().evaluate((cell) => getComputedStyle(cell).textAlign), "right");
  await visitor.press("Copy code");
  await eventually("the code is copied", async () => (await visitor.page.evaluate("navigator.clipboard.readText()")) === "code ".repeat(60));
});

flow("markup from users and agents stays text, and nothing is loaded for it", "puppet", async (visitor) => {
  const { page } = visitor;
  const markup = (from) => `<b id="${from}">${from}</b> <img src=x>`;
  await visitor.say(markup("user"));
  const call = { index: 0, id: "c1", function: { name: "get_weather", arguments: JSON.stringify({ city: "<b>city</b>" }) } };
  const reply = await world.puppet.replyTo(markup("user"));
  reply.send({ reasoning_content: markup("reasoning") }).say(markup("agent")).send({ tool_calls: [call] }).finish("tool_calls");
  await page.getByLabel("Tool result").fill(markup("result"));
  await visitor.press("Send result");
  (await world.puppet.replyTo(markup("result"))).say("[run](javascript:alert(1)) ![leak](https://example.com/x.png) *Done*").finish();

  for (const view of ["streamed", "reopened"]) {
    if (view === "reopened") await page.reload();
    await page.locator("#transcript em").waitFor();
    for (const text of [...["user", "reasoning", "agent", "result"].map(markup), "<b>city</b>"]) await visitor.shows(text);
    await visitor.status("idle");
    await visitor.inspecting(async () => {
      for (const row of await page.locator("#events summary").all()) await row.click();
      await page.locator("#events pre").getByText("<img src=x>").first().waitFor();
    });
    assert.equal(await page.locator("b, img[src=x], #transcript img, [href^=javascript]").count(), 0, view);
  }
});

flow("sources and generated images are shown, also after a reload", "puppet", async (visitor) => {
  await visitor.say("Draw");
  const annotations = [{ type: "url_citation", url_citation: { url: "https://example.com/a", title: "A source" } }];
  const images = [{ type: "image_url", image_url: { url: `data:image/png;base64,${PIXEL}` } }];
  (await world.puppet.replyTo("Draw")).say("Here").send({ annotations, images }).finish();
  await visitor.shows("A source");
  await visitor.page.reload();
  assert.equal(await visitor.page.getByRole("link", { name: "A source" }).getAttribute("href"), "https://example.com/a");
  await eventually("the image is drawn", () => visitor.page.locator("img.media").evaluate((image) => image.naturalWidth === 1));
});

flow("a file is attached, and a message is copied, edited and answered anew", "puppet", async (visitor) => {
  const { page } = visitor;
  const answer = async (question, text) => {
    const reply = await world.puppet.replyTo(question);
    reply.say(text).finish();
    await visitor.shows(text);
    await visitor.status("idle");
    return reply.messages;
  };
  const chooser = page.waitForEvent("filechooser");
  await visitor.press("Attach");
  await (await chooser).setFiles({ name: "dot.png", mimeType: "image/png", buffer: Buffer.from(PIXEL, "base64") });
  await page.getByRole("button", { name: "dot.png" }).waitFor();
  await visitor.say("Look");
  assert.ok(JSON.stringify(await answer(/object/, "One")).includes(PIXEL));
  await visitor.shows("dot.png");
  await visitor.say("Next");
  await answer("Next", "Two");

  await visitor.press("Copy", 1);
  await eventually("the text is copied", async () => (await page.evaluate("navigator.clipboard.readText()")) === "One");
  await visitor.press("Regenerate", 1);
  assert.equal((await answer("Next", "Three")).length, 3);
  await visitor.press("Edit");
  assert.equal(await visitor.box.inputValue(), "Look");
  await Promise.all([visitor.confirms(), visitor.say("Look again")]);
  assert.match(JSON.stringify(await answer(/object/, "Four")), /^\[\{"role":"user".*Look again.*image_url[^\]]*\]\}\]$/);
  await page.reload();
  await visitor.shows("Four");
  assert.deepEqual(await visitor.transcript(), ["Look again", "Four"]);
});

flow("an ending that is not a whole answer says so, also when the thread is reopened", "puppet", async (visitor) => {
  for (const [question, end, notice] of [
    ["Long", (reply) => reply.say("Cut").finish("length"), "token limit"],
    ["Silent", (reply) => reply.finish(), "answered with nothing"],
    ["Break", (reply) => reply.say("Half").frame({ error: { message: "no" } }).finish(), "The log has the cause"],
  ]) {
    await visitor.say(question);
    end(await world.puppet.replyTo(question));
    await visitor.page.locator(".chat").getByText(notice).waitFor();
    await visitor.page.reload();
    await visitor.page.locator(".chat").getByText(notice).waitFor();
  }
  await visitor.status("failed");
  assert.deepEqual(await visitor.page.locator("#events li:last-child :is(.type, .gist)").allTextContents(), ["RUN_ERROR", "upstream_error"]);
  await visitor.doubleClick("Try again");
  (await world.puppet.replyTo("Break")).say("Whole").finish();
  await visitor.shows("Whole");
  await visitor.status("idle");
  assert.deepEqual([(await visitor.transcript()).slice(-2), await visitor.page.locator("#notices li").count()], [["Break", "Whole"], 0]);
});

flow("the file that the agent did not get is marked, and stays so", "shop", async (visitor) => {
  const { page } = visitor;
  await page.locator("#files").setInputFiles([
    { name: "dot.png", mimeType: "image/png", buffer: Buffer.from(PIXEL, "base64") },
    { name: "huge.txt", mimeType: "text/plain", buffer: Buffer.alloc(70_000, "a") },
    { name: "odd.bin", mimeType: "application/octet-stream", buffer: Buffer.from([0, 159, 146, 150, 0, 1, 2, 255]) },
    { name: "rows.csv", mimeType: "text/csv", buffer: Buffer.from("a,b\n1,2\n") },
  ]);
  await visitor.isTold("huge.txt was not attached");
  await visitor.hears("Three files", "re: Three files");
  for (const next of [() => visitor.hears("More", "re: More"), () => page.reload(), () => {}]) {
    await page.locator(".left-out").getByText("cannot read").waitFor();
    assert.deepEqual([await page.locator(".left-out .chip").allTextContents(), await page.locator("#notices li").count()], [["odd.bin"], 0]);
    await next();
  }
  await eventually("the picture is drawn", () => page.locator("#transcript img").evaluate((image) => image.naturalWidth === 1));
  assert.ok(await page.locator("#problem").isHidden());
});

flow("a run is followed across a reload and a restart of the gateway, and can be stopped", "puppet", async (visitor) => {
  await visitor.say("Count");
  const first = (await world.puppet.replyTo("Count")).say("One");
  await visitor.shows("One");
  await visitor.page.reload();
  first.say(" two");
  await visitor.shows("One two");

  await world.gateway.restart("SIGKILL");
  const second = (await world.puppet.replyTo("Count")).say("Un deux");
  await visitor.shows("Un deux");
  await visitor.press("Stop");
  await visitor.status("stopped");
  await eventually("the upstream request to close", () => second.closed);
  assert.deepEqual(await visitor.transcript(), ["Count", "Un deux"]);
  await visitor.page.reload();
  await visitor.status("stopped");
  assert.equal(await visitor.page.locator("#events .gist").last().textContent(), "cancelled");
});

flow("the message box, the newest answer and the newest event are on screen, and the tools can be reached", "demo", async (visitor) => {
  for (const counter of [1, 2, 3, 4, 5, 6]) await visitor.hears("state", `now ${counter}.`);
  const { page } = visitor;
  const assertOnScreen = async (part) => {
    const { x, y, width, height } = await part.boundingBox();
    const screen = page.viewportSize();
    assert.ok(x >= 0 && y >= 0 && x + width <= screen.width && y + height <= screen.height);
  };
  for (const part of [visitor.box, page.getByText("now 6.").first()]) await assertOnScreen(part);
  await visitor.inspecting(async () => {
    await assertOnScreen(page.locator("#events li").last());
    await page.getByText("Client tools", { exact: true }).click();
    await page.locator("#tools").evaluate((box) => box.scrollIntoView());
    await assertOnScreen(page.locator("#tools"));
  });
});
