# shellcheck shell=bash
# Sourced by .ci/lint and the suites. Each function installs something once and reuses it afterwards.
# Functions that make an environment print its folder; everything else they say goes to stderr.

set -euo pipefail
shopt -s inherit_errexit

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CI_CACHE=${AGUI_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/agui-gateway-ci}
mkdir -p "$CI_CACHE"

UV_VERSION=0.13.15
PYTHON_VERSION=3.12.15

export ROOT CI_CACHE
export AGUI_GATEWAY_BIN=${AGUI_GATEWAY_BIN:-$ROOT/target/debug/agui-gateway}

# No telemetry and no version checks from anything that a suite starts.
export DO_NOT_TRACK=1 SCARF_ANALYTICS=false COPILOTKIT_TELEMETRY_DISABLED=true HF_HUB_DISABLE_TELEMETRY=1
export LANGGRAPH_CLI_NO_ANALYTICS=1 LANGGRAPH_NO_VERSION_CHECK=true LANGSMITH_TRACING=false
export PYDANTIC_AI_NO_VERSION_CHECK=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export npm_config_update_notifier=false npm_config_fund=false npm_config_audit=false
export UV_SYSTEM_CERTS=true UV_PYTHON_DOWNLOADS=never

digest() {
  sha256sum | cut -c1-12
}

# install_once FOLDER COMMAND...: runs the command in an emptied folder unless it has already succeeded there.
install_once() {
  local folder=$1
  shift
  (
    flock 9
    if [[ ! -e $folder/.installed ]]; then
      rm -rf "$folder"
      "$@" >&2
      touch "$folder/.installed"
    fi
  ) 9>"$folder.lock"
}

# apt_install PACKAGE...
apt_install() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

# conda_env NAME=VERSION...: programs from conda-forge, in the printed folder's bin/.
conda_env() {
  local folder
  folder=$CI_CACHE/conda-$(digest <<<"$*")
  install_once "$folder" micromamba create --quiet --yes --prefix "$folder" --override-channels -c conda-forge "$@"
  echo "$folder"
}

# uv ARGUMENT...: the pinned uv.
uv() {
  local folder=$CI_CACHE/uv-$UV_VERSION
  install_once "$folder" python3 -m pip install --quiet --root-user-action=ignore --target "$folder" "uv==$UV_VERSION"
  "$folder/bin/uv" "$@"
}

pinned_python() {
  local folder
  folder=$(conda_env "python=$PYTHON_VERSION")
  echo "$folder/bin/python"
}

create_python_env() {
  local python
  python=$(pinned_python)
  uv venv --quiet --python "$python" "$1"
  uv pip sync --quiet --python "$1/bin/python" "$2"
}

# python_env REQUIREMENTS.txt: a virtual environment with exactly the packages of a fully pinned file.
python_env() {
  local folder
  folder=$CI_CACHE/python-$({ echo "$PYTHON_VERSION"; cat "$1"; } | digest)
  install_once "$folder" create_python_env "$folder" "$1"
  echo "$folder"
}

# pin_requirements REQUIREMENTS.in: writes the fully pinned .txt beside it. Run it by hand after editing the .in.
pin_requirements() {
  uv pip compile --quiet --python "$(pinned_python)" --no-header --no-annotate --output-file "${1%.in}.txt" "$1"
}

# npm_ci FOLDER: installs the folder's lock file, unless node_modules already matches it.
npm_ci() {
  local stamp
  stamp=$1/node_modules/.installed-$(digest <"$1/package-lock.json")
  [[ -e $stamp ]] && return 0
  (cd "$1" && npm ci --ignore-scripts --loglevel=error >&2)
  touch "$stamp"
}

# Ends a suite that has been run only for what it installs.
end_of_installs() {
  [[ -z ${ONLY_INSTALL:-} ]] || exit 0
}

# node_test ARGUMENT...: a set-up that fails halfway leaves servers open, which must not keep the runner waiting.
node_test() {
  end_of_installs
  node --test --test-reporter=spec --test-force-exit "$@"
}
