#!/usr/bin/env bash
# Builds the image without pulling one, runs the demo in it, applies the Kubernetes files to a real API
# server on loopback, and runs the Jobs' stop and start commands in the image with the Jobs' own rights.
# Run it as root on Debian. docs/reference/deploy.md lists what it needs.
set -euo pipefail
cd "$(dirname "$0")/.."
fail() { echo "try-deploy.sh: $*" >&2; exit 1; }
for program in buildah etcd kube-apiserver kube-controller-manager kubectl openssl; do
	command -v "$program" >/dev/null || fail "$program is not on PATH: see docs/reference/deploy.md"
done

work=$(mktemp -d) servers=() container=
api=${API_PORT:-16443} etcd=http://127.0.0.1:${ETCD_PORT:-12379}
finish() {
	((${#servers[@]} == 0)) || { kill -9 "${servers[@]}"; wait; } 2>/dev/null || true
	[[ -z $container ]] || buildah rm "$container" >/dev/null
	rm -rf "$work"
}
trap finish EXIT
start() { "$@" >"$work/$1.log" 2>&1 & servers+=($!); }
await() {
	for _ in {1..120}; do "$@" >/dev/null 2>&1 && return; sleep 1; done
	tail -n 5 "$work"/*.log >&2
	fail "after two minutes, this still fails: $*"
}

echo "== The image"
CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o "$work/spillway" ./cmd/spillway
rm -rf dist/image
bash deploy/image-files.sh "$work/spillway" "$(command -v kubectl)" dist/image
buildah build -q -f deploy/Dockerfile --build-arg FILES=prebuilt --pull-never -t spillway .
container=$(buildah from --pull-never spillway)
in_image() { buildah run --network host --cap-drop all "$container" -- "$@"; }
[[ $(in_image id -u) == 65532 ]] || fail "the image does not run as its own user"
in_image spillway demo

echo "== The Kubernetes files"
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1 -keyout "$work/key" -out "$work/ca.crt" 2>/dev/null
admin=$(openssl rand -hex 16)
echo "$admin,admin,admin,system:masters" >"$work/tokens"
start etcd --data-dir "$work/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" --listen-peer-urls http://127.0.0.1:0
start kube-apiserver --etcd-servers "$etcd" --bind-address 127.0.0.1 --secure-port "$api" --authorization-mode RBAC \
	--advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
	--tls-cert-file "$work/ca.crt" --tls-private-key-file "$work/key" --token-auth-file "$work/tokens" \
	--service-account-issuer spillway --service-account-key-file "$work/key" --service-account-signing-key-file "$work/key"
export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/cache
{
	kubectl config set-cluster try --server "https://127.0.0.1:$api" --certificate-authority "$work/ca.crt"
	kubectl config set-credentials admin --token "$admin"
	kubectl config set-context try --cluster try --user admin --namespace shop
	kubectl config use-context try
} >/dev/null
await kubectl get --raw /readyz
start kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false --controllers job,deployment,replicaset,serviceaccount
kubectl create namespace shop
kubectl create deployment orders --image orders --replicas 3
kubectl create deployment billing --image billing
kubectl label namespace shop pod-security.kubernetes.io/enforce=restricted 2>/dev/null # It warns of the two above.
kubectl create secret generic spillway --from-literal PGPASSWORD=none
kubectl apply --validate=strict --warnings-as-errors -f deploy/kubernetes
has_pods() { [[ $(kubectl get pods -l "app.kubernetes.io/component=$1" -o name | wc -l) == "$2" ]]; }
await has_pods drain 4
await has_pods replay 4
await has_pods hand-back 1
await has_pods recover 1
await has_pods relay 2
await has_pods watch 2

echo "== The Jobs' rights"
account=$work/account
mkdir -m 755 "$account"
kubectl create token "$(kubectl get job spillway-hand-back -o 'jsonpath={.spec.template.spec.serviceAccountName}')" >"$account/token"
printf shop >"$account/namespace"
cp "$work/ca.crt" "$account"
chmod 644 "$account"/*
mapfile -t settings < <(kubectl get configmap spillway -o go-template='{{range $k, $v := .data}}--env={{$k}}={{$v}}{{"\n"}}{{end}}')
in_pod() {
	buildah run --network host --cap-drop all "${settings[@]}" --env KUBERNETES_SERVICE_HOST=127.0.0.1 --env "KUBERNETES_SERVICE_PORT=$api" \
		-v "$account:/var/run/secrets/kubernetes.io/serviceaccount:ro" "$container" -- /bin/sh -c "$1"
}
scales() { # JOB FLAG REPLICAS [DEPLOYMENT]
	in_pod "$(kubectl get job "$1" -o 'jsonpath={range .spec.template.spec.containers[0].args[*]}{@}{"\n"}{end}' | sed -n "s/^$2=//p")"
	[[ $(kubectl get deployment "${4:-orders}" -o 'jsonpath={.spec.replicas}') == "$3" ]] || fail "$2 of $1 did not scale to $3"
}
scales spillway-drain --stop-command 0
scales spillway-hand-back --start-command 8
scales spillway-hand-back --stop-command 0
settings+=(--env=SPILLWAY_CATCHUP_PARTITIONS=64) # recover gives its commands this.
scales spillway-recover --catchup-start-command 64 orders-catchup
scales spillway-recover --catchup-stop-command 0 orders-catchup
scales spillway-recover --start-command 8
scales spillway-recover --stop-command 0
for command in 'scale deployment/billing --replicas=0' 'set image deployment/orders orders=other' 'delete deployment/orders' 'get secret spillway' 'get pods'; do
	answer=$(in_pod "kubectl $command" 2>&1) || true
	[[ $answer == *forbidden* ]] || fail "the Jobs are not forbidden to $command: $answer"
done
echo "All passed. No pod was started, since there is no node."
