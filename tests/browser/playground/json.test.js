import assert from "node:assert/strict";
import { it } from "node:test";
import { parse, parseAnswer, parseTyped, stringify } from "../../../src/playground/json.js";
import { applyPatch } from "../../../src/playground/patch.js";

it("the playground's JSON keeps the digits of a number, and leaves text alone", () => {
  const text = '{"id":1234567890123456789,"near":[0.10000000000000000001,-1e400],"said":"\\" 1234567890123456789","plain":0.30000000000000004}';
  assert.equal(stringify(parse(text)), text);
  assert.equal(parse(text).plain, 0.1 + 0.2);
  assert.equal(stringify(applyPatch(parse(text), [{ op: "copy", from: "/id", path: "" }])), "1234567890123456789");
  assert.equal(stringify(parseTyped("[1.0, 1e2, -0]")), "[1.0,1e2,-0]");
  assert.throws(() => parseAnswer("[18446744073709551616]"), /more digits/);
  assert.throws(() => parse('{1234567890123456789: 1}'), SyntaxError);
});
