// Prints the matrix as Markdown, from the report file that is its argument.
import { readFileSync } from "node:fs";
import { conversations } from "./conversations.js";

const cells = readFileSync(process.argv[2], "utf8").trim().split("\n").map((line) => JSON.parse(line));
const titles = Object.keys(conversations);
const row = (texts) => console.log(`| ${texts.join(" | ")} |`);

row(["Framework", ...titles]);
row(["Framework", ...titles].map(() => "---"));
for (const name of [...new Set(cells.map(({ framework }) => framework))].sort()) {
  row([name, ...titles.map((title) => cells.find((cell) => cell.framework === name && cell.conversation === title).verdict)]);
}
console.log();
for (const { framework, conversation, why } of cells.filter(({ why }) => why)) console.log(`- ${framework}, ${conversation}: ${why}.`);
