// Redraws docs/playground.png:  node tests/browser/screenshot.js
import { fileURLToPath } from "node:url";
import { startGateway } from "../e2e/support/gateway.js";
import { launchBrowser } from "./browser.js";

const gateway = await startGateway('[agents.demo]\nkind = "demo"');
const browser = await launchBrowser();
const page = await browser.newPage({ viewport: { width: 1340, height: 838 }, deviceScaleFactor: 1.5 });
const press = (name) => page.getByRole("button", { name, exact: true }).click();

async function say(text) {
  await page.getByLabel("Message", { exact: true }).fill(text);
  await press("Send");
  await page.locator("#transcript").getByText(text).waitFor();
  await page.locator("#status:is([data-status=idle], [data-status=paused], [data-status=failed])").waitFor();
}

await page.goto(gateway.url);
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
await page.screenshot({ path: fileURLToPath(new URL("../../docs/playground.png", import.meta.url)) });
await Promise.all([browser.close(), gateway.stop()]);
