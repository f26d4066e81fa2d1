#!/usr/bin/env bash
# `cargo install --path cli` and the release archive each give a toolweir that runs the demo outside the checkout.
source "$(dirname "$0")/../lib.sh"

# Asking for examples, of which there are none, selects the features that the tests were built with, so nothing is
# compiled twice. The step `install-fresh` runs the commands as the manual gives them.
(cd "$ROOT" && cargo install --debug --locked --path cli --bins --examples --root "$SCRATCH/cargo")
runs_demo "$SCRATCH/cargo/bin/toolweir"

archive=$("$ROOT/deploy/archive" --binary "$TOOLWEIR" --out "$SCRATCH/dist")
cd "$SCRATCH/dist"
sha256sum --check "$archive.sha256"
tar -xzf "$archive"
cd "${archive%.tar.gz}"
runs_demo "$PWD/toolweir"
for file in LICENSE README.md docs/deploy.md systemd/toolweir.{service,sysusers} completions/{_toolweir,toolweir.fish}; do
  [[ -s $file ]] || fail "the archive lacks $file"
done
./toolweir validate --config systemd/toolweir.toml

# completes KEYS WORDS: types KEYS, in which \t is Tab, into an interactive bash that has no terminal to take over.
completes() {
  local words
  words=$(printf '%b\n' 'source completions/toolweir.bash' 'toolweir() { echo "$*"; }' "toolweir $1" |
    env -i HOME="$SCRATCH" setsid --wait bash --norc -i 2>/dev/null)
  [[ $words == "$2" ]] || fail "'$1' became '$words'"
}
completes 'val\t--no-s\t' 'validate --no-secrets'
completes 'aud\tque\t--slower-\t' 'audit query --slower-than'
completes 'completions fi\t' 'completions fish'
completes 'serve -c REA\t' 'serve -c README.md'
