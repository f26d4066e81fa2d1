#!/usr/bin/env bash
# Checks the files in deploy/ with the tools that read them, and serves every configuration that they hold or render.
# Needs Linux, and root or sudo. TESTS selects some, such as TESTS=test_helm.
self=$(realpath "$0")
source "$(dirname "$0")/../lib.sh"

install_debian nginx:nginx-light systemd-analyze:systemd strace:strace openssl:openssl ip:iproute2
install_conda helm-and-compose kubernetes-helm=4.2.0 docker-compose=5.5.1
install_conda valkey valkey-server=9.1.0
install_clickhouse
install_postgres

# Unpacked, because installing it would start a server. conda-forge's has no promtool.
if [[ ! -x $TOOLS/prometheus/usr/bin/promtool ]]; then
  echo "Installing Prometheus"
  as_root apt-get update -qq
  mapfile -t packages < <(apt-cache search --names-only '^(prometheus|promtool)$' | cut -d' ' -f1)
  (cd "$SCRATCH" && apt-get download -qq -o APT::Sandbox::User=root "${packages[@]}")
  for file in "$SCRATCH"/*.deb; do dpkg-deb --extract "$file" "$TOOLS/prometheus"; done
fi
PATH=$TOOLS/prometheus/usr/bin:$PATH

# The files name fixed ports, hosts and paths. Here they reach only a loopback of our own, and all ends with the step.
if [[ ${1:-} != apart ]]; then
  trap 'as_root chown -R "$EUID" "$SCRATCH"' EXIT
  as_root unshare --net --pid --fork --kill-child --mount-proc bash "$self" apart
  exit
fi
umask 022
ip link set lo up
echo '127.0.0.1 localhost lab valkey postgres postgres.example.com clickhouse clickhouse.example.com' >"$SCRATCH/hosts"
mount --bind "$SCRATCH/hosts" /etc/hosts
mount -t tmpfs none /run

cd deploy
python3 -m unittest --verbose ${TESTS:+"$TESTS"}
