# shellcheck shell=bash
# Installs what the recovery suite and scripts/chaos need. Source it after .ci/lib.sh.

apt_install postgresql
npm_ci "$ROOT/tests/e2e"
GRAPHS_PYTHON=$(python_env "$ROOT/tests/e2e/graphs/requirements.txt")
TOOLS_PYTHON=$(python_env "$ROOT/tests/tools/requirements.txt")
AGENTS_PYTHON=$(python_env "$ROOT/tests/e2e/agents/requirements.txt")
LEGACY_A2A_PYTHON=$(python_env "$ROOT/tests/e2e/agents/requirements-legacy.txt")
export GRAPHS_PYTHON TOOLS_PYTHON AGENTS_PYTHON LEGACY_A2A_PYTHON
