// Redraws docs/playground.png and docs/console.png:  node tests/browser/screenshot.js
import { fileURLToPath } from "node:url";
import { startGateway } from "../e2e/support/gateway.js";
import { startPuppet } from "../e2e/support/puppet.js";
import { launchBrowser } from "./browser.js";
import { startTill } from "./playground/till.js";

const [model, till] = await Promise.all([startPuppet(), startTill()]);
const gateway = await startGateway(`
  [server]
  default_agent = "demo"
  [mcp.orders]
  url = "${till.url}"
  [agents.demo]
  kind = "demo"
  ${model.agent("support").replace('"puppet"', '"my-model"')}
  mcp = ["orders"]
`);
const browser = await launchBrowser();
const page = await browser.newPage({ viewport: { width: 1340, height: 838 }, deviceScaleFactor: 1.5 });
const press = (name) => page.getByRole("button", { name, exact: true }).click();

const save = (name) => page.screenshot({ path: fileURLToPath(new URL(`../../docs/${name}.png`, import.meta.url)) });

async function say(text, answer = async () => {}) {
  await page.getByLabel("Message", { exact: true }).fill(text);
  await press("Send");
  await page.locator("#transcript").getByText(text).waitFor();
  await answer();
  await page.locator("#status:is([data-status=idle], [data-status=paused], [data-status=failed])").waitFor();
}

const [, link] = await gateway.waitForLog(/playground at (\S+)\n/);
await page.goto(link);
for (const text of ["What can you do?", "Ask me to approve", "Now fail on purpose"]) {
  await say(text);
  await press("New thread");
}
await say("Please think it through");
await say("Call a tool for me");
await page.getByLabel("Tool result").fill("12 °C, light rain");
await press("Send result");
await page.getByText("The tool answered").waitFor();
await say("Update the state");
await say("Refund my order, if I approve");
await page.locator(".thread[aria-current=true][data-status=paused]").waitFor();
await page.getByRole("button", { name: "Approve", exact: true }).click({ trial: true });
await page.mouse.move(0, 0);
await save("playground");

await page.locator("#agent").selectOption("support");
await say("Hello", async () => (await model.replyTo("Hello")).say("Hello! How can I help?").finish());
await say("Where is order 1042?", async () => {
  const call = { index: 0, id: "c1", function: { name: "search", arguments: '{"order":1042,"takesMs":2600}' } };
  const first = await model.replyTo("Where is order 1042?");
  await page.waitForTimeout(300);
  first.send({ tool_calls: [call] }).finish("tool_calls");
  const second = await model.replyTo("search done");
  await page.waitForTimeout(500);
  second.say("It left the warehouse **yesterday**, and should arrive on Friday.").finish();
});
await page.locator("#transcript .message", { hasText: "warehouse" }).getByRole("button", { name: "Bad answer" }).click();
await page.getByRole("textbox", { name: "Comment" }).fill("Right, but slow");
await press("Save comment");
await page.getByRole("button", { name: "Right, but slow" }).waitFor();
await page.getByRole("link", { name: "Runs" }).click();
await page.locator("#screen tbody a").first().click();
await page.locator(".review .text strong").waitFor();
await save("console");
await Promise.all([browser.close(), gateway.stop(), model.stop(), till.stop()]);
