// Runs the commands of docs/tutorial.md as they stand, but for their ports, and does in the page what it says.
import assert from "node:assert/strict";
import { cpSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Child, eventually, freePort, tempFolder } from "../e2e/support/process.js";
import { startModel } from "../tools/model.js";
import { launchBrowser, openTab } from "./browser.js";

test("the tutorial works as typed", { timeout: 600_000 }, async (context) => {
  const [cwd, model, browser, gatewayPort, pagePort] = await Promise.all([tempFolder(), startModel(), launchBrowser(), freePort(), freePort()]);
  const text = readFileSync(new URL("../../docs/tutorial.md", import.meta.url), "utf8")
    .replaceAll(/\b8080\b/g, gatewayPort)
    .replaceAll(/\b5173\b/g, pagePort)
    .replace("http://127.0.0.1:8000/v1", /"(http.*)"/.exec(model.agent("a", ""))[1]);
  const steps = [...text.matchAll(/^```sh\n(.*?)^```/gms)].map(([, commands]) => commands);

  // The lock files pin what the named packages depend on.
  cpSync(new URL("../tools/package-lock.json", import.meta.url), join(cwd, "tools/package-lock.json"));
  const pinned = `cp ${new URL("package-lock.json", import.meta.url).pathname} .`;
  const script = steps.slice(0, -1).join("").replace("\nnpm install", `\n${pinned}\nnpm install`);
  const env = { PATH: `${dirname(process.env.AGUI_GATEWAY_BIN)}:${process.env.PATH}`, npm_config_ignore_scripts: "true" };
  const shell = new Child("bash", ["-e", "-c", `${script}\necho "all started"; wait`], { cwd, env });
  context.after(() => Promise.all([shell.stop(), browser.close(), model.stop()]));
  const exited = shell.exited().then(() => assert.fail(shell.output));
  while (!/all started.*Local/s.test(shell.output)) await Promise.race([exited, new Promise((resolve) => setTimeout(resolve, 200))]);
  exited.catch(() => {});
  assert.match(shell.output, /RUN_FINISHED/);

  const { page } = await openTab(context, browser);
  page.setDefaultTimeout(180_000);
  const say = async (words) => {
    await page.getByTestId("copilot-chat-textarea").fill(words);
    await page.locator("[data-testid=copilot-send-button]:enabled:has(.lucide-arrow-up)").click();
  };
  const connected = page.waitForResponse(/connect$/);
  await page.goto(`http://127.0.0.1:${pagePort}`);
  await (await connected).finished();
  await say("use a tool");
  await page.getByText("The tool answered: 8px solid teal").waitFor();
  await say("ask me to approve");
  await page.getByText("Approve a demo refund").waitFor();
  await page.reload();
  await page.getByRole("button", { name: "Approve" }).click();
  await page.getByText("The demo refund was approved.").waitFor();

  const last = new Child("bash", ["-e", "-c", steps.at(-1)], { cwd, env });
  assert.equal(await last.exited(), 0, last.output);
  await eventually("the new configuration is in force", () => /reloaded/.test(shell.output));
  await say('get-sum {"a":2,"b":3}');
  await page.locator("p > code", { hasText: '{"a":2,"b":3}' }).waitFor();
  await page.getByRole("button", { name: "Approve" }).click();
  await page.getByText("The sum of 2 and 3 is 5.").waitFor();
});
