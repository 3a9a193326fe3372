import { clientOf, startPython, testMatrix, useWorld } from "./matrix.js";

const world = useWorld(
  (env) => startPython("MICROSOFT_PYTHON", "microsoft", ["uvicorn", "microsoft_app:app"], env),
  (url) => `[agents.microsoft]\nkind = "ag-ui"\nurl = "${url}/agent"`,
);

testMatrix(world, { name: "Microsoft Agent Framework", agent: "microsoft", direct: (url) => clientOf(`${url}/agent`) });
