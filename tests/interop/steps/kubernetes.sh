#!/usr/bin/env bash
# Runs only when named, since Kubernetes is a large download.
# Installs and upgrades the chart on a real API server. There is no kubelet, so no pod starts. Needs Linux.
self=$(realpath "$0")
source "$(dirname "$0")/../lib.sh"

install_debian openssl:openssl ip:iproute2
install_conda helm-and-compose kubernetes-helm=4.2.0 docker-compose=5.5.1
install_conda kubernetes kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16

# From here on there is only a loopback of our own, so no other cluster can be reached by mistake.
[[ ${1:-} == apart ]] || exec unshare --map-root-user --net --pid --fork --kill-child --mount-proc bash "$self" apart
ip link set lo up
trap - EXIT
cd "$SCRATCH"
export HOME=$SCRATCH KUBECONFIG=$SCRATCH/kubeconfig

token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens
openssl genrsa -out accounts.key 2048
start etcd etcd --data-dir etcd
start api kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens \
  --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
  --service-account-{,signing-}key-file=accounts.key --service-account-issuer https://localhost \
  --service-cluster-ip-range 10.0.0.0/24
wait_for "the certificate" test -s certs/apiserver.crt
{
  kubectl config set-cluster test --server https://127.0.0.1:6443 --certificate-authority "$PWD/certs/apiserver.crt"
  kubectl config set-credentials admin --token "$token"
  kubectl config set-context test --cluster test --user admin --namespace toolweir
  kubectl config use-context test
} >/dev/null
wait_for "the API server" kubectl get --raw /readyz
kubectl create namespace toolweir
kubectl create serviceaccount default
kubectl label namespace toolweir pod-security.kubernetes.io/{enforce,warn}=restricted

chart=$ROOT/deploy/helm/toolweir
upgrade() { helm upgrade --install --no-hooks toolweir "$chart" "$@" >notes; }
state() { kubectl get secret/toolweir statefulset/toolweir --output 'jsonpath={.items[0].data} {.items[1].metadata.generation}'; }

upgrade
installed=$(state)
admin_token=$(eval "$(grep 'get secret' notes)")
((${#admin_token} == 48)) || fail "the notes' command does not print the admin token"
upgrade --set config="# edited" --set settings.chaos.enabled=true
[[ $(state) == "$installed" ]] || fail "a new configuration changed the tokens or restarted the pods"

# The Prometheus Operator's kinds are not installed.
fleet=(--values "$chart/values-production.yaml" --set 'monitoring.podMonitor=false,monitoring.alerts=false')
upgrade "${fleet[@]}" --values "$chart/values-staging.yaml"
upgrade "${fleet[@]}"
kubectl get ingress/toolweir poddisruptionbudget/toolweir configmap/toolweir-dashboard

# A pod that the `restricted` standard would refuse gets a warning, even as a template.
helm template other "$chart" "${fleet[@]}" | kubectl create --dry-run=server --validate=strict --warnings-as-errors -f -
