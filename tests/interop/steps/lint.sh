#!/usr/bin/env bash
# Lints and type-checks the shell scripts, the harness's TypeScript and Python, and the console's script and stylesheet.
source "$(dirname "$0")/../lib.sh"

shellcheck --external-sources --source-path=SCRIPTDIR "$ROOT/.ci/run" "$ROOT"/bench/{console,insight,run} run ./*.sh steps/*.sh \
  deploy/copy-context published/{install.sh,bin/npx} "$ROOT"/deploy/{archive,compose/make-env}

tsc
biome ci --error-on-warnings --colors=off
(cd "$ROOT/admin/assets" && tsc && biome ci --error-on-warnings --colors=off)

python_files=()
while IFS= read -r file; do python_files+=("$file"); done < <(find . -name '*.py')
if ((${#python_files[@]} > 0)); then
  ruff check --no-cache "${python_files[@]}"
  ruff format --no-cache --check "${python_files[@]}"
  mypy --strict --cache-dir "$TOOLS/mypy-cache" --exclude '/test_' .
fi
