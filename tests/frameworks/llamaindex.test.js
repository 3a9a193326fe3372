import { clientOf, startPython, testMatrix, useWorld } from "./matrix.js";

const world = useWorld(
  (env) => startPython("FRAMEWORKS_PYTHON", "python", ["uvicorn", "llamaindex_app:app"], env),
  (url) => `[agents.llama]\nkind = "ag-ui"\nurl = "${url}/run"`,
);

const noApprovals = "LlamaIndex's router has no approvals";
testMatrix(world, {
  name: "LlamaIndex",
  agent: "llama",
  direct: (url) => clientOf(`${url}/run`),
  lacks: { approve: noApprovals, decline: noApprovals, edit: noApprovals },
});
