#!/usr/bin/env bash
# Checks the files in deploy/ with the tools that read them, and serves every configuration that they hold or render.
# Needs Linux and root. TESTS selects some, such as TESTS=test_helm.
self=$(realpath "$0")
source "$(dirname "$0")/../lib.sh"

((EUID == 0)) || fail "this step changes users and mounts, so it needs root"

install_debian nginx:nginx-light systemd-analyze:systemd strace:strace openssl:openssl ip:iproute2
install_conda helm-and-compose kubernetes-helm=4.2.0 docker-compose=5.5.1
install_conda valkey valkey-server=9.1.0
install_clickhouse

# Unpacked, because installing it would start a server. conda-forge's has no promtool.
if [[ ! -x $TOOLS/prometheus/usr/bin/promtool ]]; then
  echo "Installing Prometheus"
  apt-get update -qq
  mapfile -t packages < <(apt-cache search --names-only '^(prometheus|promtool)$' | cut -d' ' -f1)
  (cd "$SCRATCH" && apt-get download -qq -o APT::Sandbox::User=root "${packages[@]}")
  for file in "$SCRATCH"/*.deb; do dpkg-deb --extract "$file" "$TOOLS/prometheus"; done
fi
PATH=$TOOLS/prometheus/usr/bin:$PATH

# The files name fixed ports, hosts and paths. Here they reach only a loopback of our own, and all ends with the step.
[[ ${1:-} == apart ]] || exec unshare --net --pid --fork --kill-child --mount-proc bash "$self" apart
ip link set lo up
echo '127.0.0.1 localhost lab valkey clickhouse clickhouse.example.com' >"$SCRATCH/hosts"
mount --bind "$SCRATCH/hosts" /etc/hosts
mount -t tmpfs none /run

cd deploy
python3 -m unittest --verbose ${TESTS:+"$TESTS"}
