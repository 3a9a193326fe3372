import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { applyPatch } from "../../../src/playground/patch.js";

describe("the playground's JSON Patch", () => {
  it("applies each operation, with escaped keys and array positions", () => {
    const document = { "a/b": [1, 3], "~": "tilde", old: true };
    const patched = applyPatch(document, [
      { op: "add", path: "/a~1b/1", value: 2 },
      { op: "add", path: "/a~1b/-", value: 4 },
      { op: "replace", path: "/a~1b/0", value: 0 },
      { op: "copy", from: "/a~1b", path: "/copy" },
      { op: "remove", path: "/copy/1" },
      { op: "move", from: "/~0", path: "/moved" },
      { op: "remove", path: "/old" },
    ]);
    assert.deepEqual(patched, { "a/b": [0, 2, 3, 4], copy: [0, 3, 4], moved: "tilde" });
    assert.deepEqual(document, { "a/b": [1, 3], "~": "tilde", old: true });
    assert.equal(applyPatch(document, [{ op: "replace", path: "", value: 7 }]), 7);
  });

  it("treats __proto__ as an ordinary key", () => {
    assert.equal(JSON.stringify(applyPatch({}, [{ op: "add", path: "/__proto__", value: 1 }])), '{"__proto__":1}');
    assert.throws(() => applyPatch({}, [{ op: "add", path: "/__proto__/x", value: 1 }]), /missing member/);
  });
});
