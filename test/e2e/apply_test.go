package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/fleetloop/fleetloop/test/lab"
)

func TestFirstSyncMarksObjectsAndWritesTheStatus(t *testing.T) {
	w := newWorld(t)
	commit := w.push(configMap("a", "1"), deployment("web", "web:1", "", ""))
	wantText(t, w.sync(0), "one: created ConfigMap/"+w.name+"/a", "2 created")

	w.want("Deployment/web", `.metadata.labels.fleetloop\.dev/fleet`, "NS")
	w.want("Deployment/web", annotation("revision"), commit)
	w.want("Deployment/web", ".metadata.managedFields[*].manager", "fleetloop/NS")
	w.want("Deployment/web", ".spec.template.metadata", `{"labels":{"app":"web"}}`)
	w.wantStatus("cluster", "one", "source", commit+":.", "format", "1", "phase", "Progressing", "reason", "WaitingForHealth",
		"target-revision", commit, "applied-revision", commit, "healthy-revision", "", "objects", "1/2 healthy")
	wantText(t, w.status("message"), "Deployment/"+w.name+"/web")

	waiting := w.start(w.loopArgs("sync", []string{"--wait"})...)
	waiting.awaitLog("Progressing")
	w.markReady()
	waiting.wait(0)
	w.wantStatus("phase", "Ready", "reason", "Synced", "healthy-revision", commit, "passed-revision", commit, "objects", "2/2 healthy")
	for _, key := range []string{"applied-at", "healthy-since", "verified-at"} {
		wantText(t, w.status(key), "Z")
	}
}

func TestWaitGivesUpAtTheTimeout(t *testing.T) {
	w := newWorld(t)
	w.push(deployment("web", "web:1", "", ""))
	w.sync(0)
	wantText(t, w.sync(1, "--wait", "--timeout", "5s"), "timed out")
}

func TestRequestsFollowTheChange(t *testing.T) {
	w := newWorld(t)
	objects := append(configMaps("c", 40, "1"), deployment("web", "web:1", "", ""), service("web", "ports: [{port: 80}]"))
	wantAtMost := func(what string, limit int) {
		t.Helper()
		if requests := w.tap.Requests(notWatch); len(requests) > limit {
			t.Errorf("%s took %d requests, want at most %d: %v", what, len(requests), limit, requests)
		}
		w.tap.Reset()
	}
	first := w.push(objects...)
	w.sync(0)
	wantAtMost("the first sync", len(objects)+10)

	w.sync(0)
	wantEqual(t, "the number of writes in a second sync", len(w.tap.Requests(lab.Request.IsWrite)), 0)
	wantAtMost("a second sync", 8)

	w.run().awaitLog("msg=status")
	w.tap.Reset()
	objects[7] = configMap("c7", "2")
	second := w.push(objects...)
	w.awaitStatus("applied-revision", second)
	wantEqual(t, "the writes", fmt.Sprint(w.objectWrites()), w.expand("[PATCH /api/v1/namespaces/NS/configmaps/c7]"))
	wantAtMost("one changed object", 3)
	w.want("ConfigMap/c7", annotation("revision"), second)
	w.want("ConfigMap/c8", annotation("revision"), first)

	w.awaitStatus("applied-revision", w.pushFiles(files{"README.md": "nothing for the cluster"}))
	wantAtMost("a commit for another cluster", 1)
}

func TestOneSyncAppliesWhatDependsOnTheSameCommit(t *testing.T) {
	w := newWorld(t)
	w.write(files{"clusters/one/kustomization.yaml": "resources: [objects.yaml]\nsortOptions: {order: fifo}\n"})
	inNew := func(manifest string) string {
		return strings.Replace(manifest, "metadata: {", "metadata: {namespace: NS-new, ", 1)
	}
	old := strings.Replace(configMap("old", "1"), "metadata: {", "metadata: {namespace: NS, ", 1)
	w.push(old)
	w.sync(0)
	w.push(old,
		inNew(custom("Widget", "w", "size: 1")),
		inNew(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: r}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}}`),
		inNew(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}}`),
		inNew(`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {priorityClassName: NS, containers: [{name: c, image: c}]}}`),
		`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: NS}, value: 5}`,
		crd("Widget"), "{apiVersion: v1, kind: Namespace, metadata: {name: NS-new}}",
	)
	wantText(t, w.sync(0), "7 created")
	w.wantPresent("Widget/NS-new/w", "Pod/NS-new/p")
}

func TestRoleAndItsBindingArriveTogetherForAUserWhoMayNotEscalate(t *testing.T) {
	w := newWorld(t)
	w.kubectl("create", "serviceaccount", "reconciler")
	w.kubectlWith(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch, create, update, patch, delete]}]}`, "create", "-f", "-")
	w.kubectl("create", "clusterrolebinding", w.name, "--clusterrole", w.name, "--serviceaccount", w.name+":reconciler")
	context := w.tapped("one")
	context.User.Token = strings.TrimSpace(w.kubectl("create", "token", "reconciler"))
	w.setKubeconfig(context)
	w.push(probe())
	w.sync(0)
	w.push(probe(),
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: r}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`)
	wantText(t, w.sync(0), "2 created")
}

func TestRejectedCommitChangesNothingAndTheOldOneIsRepaired(t *testing.T) {
	w := newWorld(t)
	web := deployment("web", "web:1", "", "")
	good := w.push(probe(), configMap("a", "1"), configMap("leaving", "1"), web)
	loop := w.run()
	w.awaitStatus("applied-revision", good)
	objects := func(manifests ...string) files {
		return files{"clusters/one/objects.yaml": strings.Join(append(manifests, probe()), "\n---\n")}
	}
	changed := configMap("a", "2")
	for _, bad := range []struct {
		files           files
		reason, message string
	}{
		{objects(changed, deployment("web", "web:1", "replica: 2,", "")), "Rejected", "clusters/one/objects.yaml: Deployment/NS/web: .spec.replica: field not declared in schema"},
		{objects(changed, deployment("web", "web:1", "replicas: -1,", "")), "Rejected", "must be greater than or equal to 0"},
		{objects(configMap("a", "1"), deployment("web", "web:1", "replicas: -2,", "")), "Rejected", "Invalid value: -2"},
		{objects(changed, web, "{apiVersion: apps/v1, kind: Deploymnet, metadata: {name: x}}"), "Rejected", "no kind Deploymnet in apps/v1"},
		{objects(changed, web, custom("Widget", "w", "")), "Rejected", "add its CRD"},
		{objects(changed, strings.ReplaceAll(web, "app: web", "app: other")), "Rejected", "fleetloop.dev/recreate"},
		{objects(changed, "{a: [}"), "RenderFailed", "clusters/one/objects.yaml:2: invalid YAML"},
		{objects(configMap("a", "${fleet.vars.NOPE}")), "RenderFailed", "objects.yaml:1: ConfigMap/NS/a: ${fleet.vars.NOPE} is not set"},
		{clusterYAML("conection: {}"), "InvalidConfig", `clusters/one/cluster.yaml:1: spec.conection: unknown field`},
		{files{"fleet.yaml": fleetYAML("resync: often")}, "InvalidConfig", "fleet.yaml:1: spec.resync"},
	} {
		commit := w.pushFiles(bad.files)
		w.awaitStatus("rejected-revision", commit, "phase", "Failed", "reason", bad.reason)
		wantText(t, w.status("message"), w.expand(bad.message), "stays at "+good[:7])
		w.settle()
		w.wantStatus("applied-revision", good, "target-revision", commit)
		w.want("ConfigMap/a", value, "1")
		w.wantPresent("ConfigMap/leaving")
	}

	loop.stop()
	w.delete("ConfigMap/a")
	wantText(t, w.sync(1), "fleet.yaml:1")
	w.want("ConfigMap/a", value, "1")

	w.write(files{"fleet.yaml": fleetYAML(""), "clusters/one/cluster.yaml": lab.Removed})
	fixed := w.push(changed, web)
	w.sync(0)
	w.wantStatus("applied-revision", fixed, "rejected-revision", "")
	w.want("ConfigMap/a", value, "2")
	w.wantAbsent("ConfigMap/leaving")
}

func TestBrokenOrDeadClustersDelayNoOther(t *testing.T) {
	w := newWorld(t)
	broken := w.addSite("broken", w.servers[1])
	w.write(files{
		"clusters/broken/kustomization.yaml":     "resources: [../one, missing.yaml]\n",
		"clusters/hanging/kustomization.yaml":    "resources: [../one]\n",
		"clusters/refusing/kustomization.yaml":   "resources: [../one]\n",
		"clusters/no-context/kustomization.yaml": "resources: [../one]\n",
	})
	refusing := w.server.Context("refusing")
	refusing.Cluster.Server = "https://" + must(lab.FreeAddress())(t)
	w.setKubeconfig(w.tapped("one"), w.servers[1].Context("broken"), w.hanging("hanging"), refusing)
	w.push(configMap("a", "1"))

	sync := w.start(w.loopArgs("sync", nil)...).wait(1)
	progress := sync.stderr.String()
	if strings.Index(progress, "one: done, Ready") > strings.Index(progress, "hanging: done, Unreachable") {
		t.Errorf("the healthy cluster finished after the hanging one:\n%s", progress)
	}
	wantText(t, sync.stdout.String(), "did not answer in time", "connection refused", `no context "no-context"`, "clusters/broken/kustomization.yaml:1: resources[1]: missing.yaml does not exist")
	w.wantPresent("ConfigMap/a")
	broken.wantAbsent("ConfigMap/a")
	broken.wantStatus("phase", "Failed", "reason", "RenderFailed")
	wantText(t, w.sync(0, "--cluster", "one"), "syncing 1 cluster")
	wantText(t, w.command(1, "status", "--cluster", "refusing,one"), "Unreachable", "Ready")
}

func TestRemovingAClusterDirectoryDeletesNothing(t *testing.T) {
	w := newWorld(t)
	two := w.addSite("two", w.servers[1])
	w.setKubeconfig(w.tapped("one"), w.servers[1].Context("two"))
	first := w.push(configMap("a", "1"))
	loop := w.run()
	two.awaitStatus("applied-revision", first)
	w.write(files{"clusters/two": lab.Removed})
	w.awaitStatus("applied-revision", w.push(configMap("b", "1")))
	loop.awaitLog("cluster left the fleet")
	two.wantPresent("ConfigMap/a")
	two.wantAbsent("ConfigMap/b")
}

func TestSuspendWritesNothingButTheStatus(t *testing.T) {
	w := newWorld(t)
	first := w.push(configMap("a", "1"))
	w.sync(0)
	w.write(clusterYAML("suspend: true"))
	second := w.push(configMap("b", "1"))
	w.tap.Reset()
	w.sync(0)
	w.wantNoObjectWrites()
	w.wantStatus("phase", "Suspended", "target-revision", second, "applied-revision", first)
}

func TestManifestsThatServerSideApplyTripsOver(t *testing.T) {
	w := newWorld(t)
	secret := func(keys string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {" + keys + "}}"
	}
	exported := `{apiVersion: v1, kind: ConfigMap, metadata: {name: exported, uid: 1b4e28ba-2fa1-11d2-883f-0016d3cca427, resourceVersion: "7", creationTimestamp: "2020-01-01T00:00:00Z"}}`
	cpu := `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {cpu: 1000m}}}`
	w.push(exported, cpu, secret("a: one, b: two"),
		deployment("web", "web:1", "", `hostAliases: [{ip: 192.0.2.1, hostnames: [a]}, {ip: 192.0.2.1, hostnames: [b]}],
  initContainers: [{name: i, image: i, env: [{name: A, value: first}, {name: A, value: last}], ports: [{containerPort: 80}, {containerPort: 80}]}],`))
	w.sync(0)
	w.want("Deployment/web", ".spec.template.spec.initContainers[0].env", `[{"name":"A","value":"last"}]`)
	w.want("Deployment/web", ".spec.template.spec.hostAliases", `[{"hostnames":["a","b"],"ip":"192.0.2.1"}]`)

	w.push(exported, cpu, secret("a: one"),
		deployment("web", "web:1", "strategy: {type: Recreate},", "hostAliases: [{ip: 192.0.2.1, hostnames: [b]}],"))
	w.sync(0)
	w.want("Secret/s", ".data", `{"a":"b25l"}`)
	w.want("Deployment/web", ".spec.strategy", `{"type":"Recreate"}`)
	w.want("Deployment/web", ".spec.template.spec.hostAliases", `[{"hostnames":["b"],"ip":"192.0.2.1"}]`)

	w.patch("test", "ConfigMap/NS", `{metadata: {annotations: {fleetloop.dev/verified-at: "2020-01-01T00:00:00Z"}}}`)
	w.tap.Reset()
	w.sync(0)
	wantEqual(t, "the dry-runs of a full check", len(w.tap.Requests(func(r lab.Request) bool { return r.DryRun })), 4)
	w.wantNoObjectWrites()
}

func TestRenamedServiceThatKeepsItsNodePortNamesTheCollision(t *testing.T) {
	w := newWorld(t)
	const spec = "type: NodePort, ports: [{port: 80, nodePort: 30017}]"
	w.push(service("old", spec))
	w.sync(0)
	t.Cleanup(func() { _, _ = w.server.Kubectl("", "-n", w.name, "delete", "service", "old") })
	w.push(service("new", spec))
	wantText(t, w.sync(1), "Service/"+w.name+"/old has it")
	w.wantPresent("Service/old")
}

func TestRecreateOnlyWithConsentAndOnlyForAValidReplacement(t *testing.T) {
	w := newWorld(t)
	recreatable := func(manifest string) string { return annotated(manifest, `fleetloop.dev/recreate: "true"`) }
	svc, pvc := recreatable(service("web", "ports: [{port: 80}]")), recreatable(claim)
	w.push(job("migrate", "m:1", ""), svc, pvc)
	w.sync(0)
	w.patch("kube-controller-manager", "PersistentVolumeClaim/data", "{spec: {volumeName: pv-1}}")
	before := func(ref string) func() { was := w.field(ref, uid); return func() { t.Helper(); w.want(ref, uid, was) } }
	sameJob, sameService, sameClaim := before("Job/migrate"), before("Service/web"), before("PersistentVolumeClaim/data")

	for _, refused := range [][]string{
		{job("migrate", "m:2", ""), svc, pvc},
		{recreatable(job("migrate", "", "")), svc, pvc},
		{job("migrate", "m:1", ""), recreatable(service("web", "selector: {a: b}")), pvc},
	} {
		w.push(refused...)
		w.sync(1)
		sameJob()
		sameService()
	}
	w.push(recreatable(job("migrate", "m:2", "")), recreatable(service("web", "ports: [{port: 81}]")), pvc)
	wantText(t, w.sync(0), "1 updated, 1 recreated")
	w.want("Job/migrate", image, "m:2")
	sameService()
	sameClaim()
}

func TestLaterOrderWaitsForHealthAndAFinishedJobRunsOnce(t *testing.T) {
	w := newWorld(t)
	migrate := annotated(strings.Replace(job("migrate", "m:1", "ttlSecondsAfterFinished: 0,"), "restartPolicy", "imagePullSecrets: [{name: pull}], restartPolicy", 1), `fleetloop.dev/order: "-1"`)
	commit := w.push(probe(), migrate, "{apiVersion: v1, kind: Secret, metadata: {name: pull}}", annotated(configMap("last", "1"), `argocd.argoproj.io/sync-wave: "2"`))
	loop := w.run()
	w.awaitInStatus("message", "Job/NS/migrate is Progressing")
	w.wantPresent("Secret/pull")
	w.wantAbsent("ConfigMap/probe", "ConfigMap/last")
	w.wantStatus("applied-revision", "")

	w.markReady()
	w.delete("Job/migrate")
	w.awaitStatus("healthy-revision", commit)
	w.wantPresent("ConfigMap/last")
	loop.stop()
	w.sync(0)
	w.wantAbsent("Job/migrate")
}

func TestSecretValuesReachNoOutput(t *testing.T) {
	w := newWorld(t)
	secret := func(fields string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: s}, " + fields + "}"
	}
	w.push(secret("stringData: {password: hunter2-first}"))
	loop := w.run("--log-level", "debug")
	w.awaitStatus("phase", "Ready")
	w.patch("kubectl-edit", "Secret/s", "{stringData: {password: hunter2-edited}}")
	w.awaitInStatus("last-drift", "data.password")
	seen := w.kubectl("get", "configmap,events", "-o", "yaml")

	w.tap.Intercept(func(out http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodPatch {
			return false
		}
		return answerWith(out, http.StatusBadRequest, "admission webhook denied the request: hunter2-quoted (aHVudGVyMi1xdW90ZWQ=) is weak")
	})
	for _, fields := range []string{"stringData: {password: hunter2-quoted}", "stringData: {pin: 73519468}", "stringData: {password: *hunter2-alias}"} {
		w.awaitStatus("rejected-revision", w.push(secret(fields)))
		seen += w.status("message")
	}
	wantText(t, seen, "*** (***) is weak", "stringData.pin is not a string")
	wantNoText(t, seen+loop.output(), "hunter2", "aHVudGVyMi", "73519468")
}

func TestSyncNamesEveryFailure(t *testing.T) {
	w := newWorld(t)
	w.push(slices.Concat([]string{configMap("good", "1")}, configMaps("Bad_", 2, "1"))...)
	wantText(t, w.sync(1), "Bad_0", "Bad_1")
	// A first sync has nothing to lose, so it applies what it can.
	w.wantPresent("ConfigMap/good")
	w.wantStatus("phase", "Failed", "reason", "ApplyFailed", "applied-revision", "")
}

func TestRejectedCommitTakesAwayNoRuleAndIsNotExcusedByALabel(t *testing.T) {
	w := newWorld(t)
	account := func(release string) string {
		return "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, labels: {release: " + release + "}}}"
	}
	web := deployment("web", "web:1", "replicas: 2,", "")
	w.push(web, autoscaler("web"), account("a"), configMap("a", "1"))
	w.sync(0)
	w.patch("kube-controller-manager", "Deployment/web", "{spec: {replicas: 20}}", "scale")
	w.sync(0)
	w.push(web, account("a"), configMap("a", "1"), service("invalid", ""))
	w.sync(1)
	w.want("Deployment/web", replicas, "20")

	w.kubectlWith(admissionPolicy("UPDATE", `object.metadata.name != "a"`), "apply", "-f", "-")
	w.awaitRefusal("label", "configmap", "a", "x=y")
	w.push(web, autoscaler("web"), account("b"), configMap("a", "2"))
	wantText(t, w.sync(1), "not on my watch")
	w.want("ServiceAccount/a", ".metadata.labels.release", "a")
}

func TestRepairNeverRecreatesAClaim(t *testing.T) {
	w := newWorld(t)
	withClass := func(class string) string {
		return strings.Replace(claim, "spec: {", "spec: {storageClassName: "+class+", ", 1)
	}
	w.push(annotated(withClass("slow"), `fleetloop.dev/recreate: "true"`))
	w.sync(0)
	w.delete("PersistentVolumeClaim/data")
	w.apply("backup-tool", withClass("fast"))
	restored := w.field("PersistentVolumeClaim/data", uid)
	wantText(t, w.sync(1), "immutable")
	w.want("PersistentVolumeClaim/data", uid, restored)
}

func TestJobThatExpiredUnseenDoesNotRunAgainButADeletedOneDoes(t *testing.T) {
	w := newWorld(t)
	w.push(probe(), job("expired", "m:1", "ttlSecondsAfterFinished: 0,"), job("deleted", "m:1", "ttlSecondsAfterFinished: 0,"))
	w.sync(0)
	w.delete("Job/expired")
	w.run()
	w.awaitStatus("objects", "2/3 healthy")
	w.delete("Job/deleted")
	w.await("Job/deleted", image, "m:1")
	w.wantAbsent("Job/expired")
}

func TestSyncDoesNotWaitBehindAHeldObject(t *testing.T) {
	w := newWorld(t)
	both := func(value string) []string {
		return []string{configMap("a", value), annotated(configMap("b", value), `fleetloop.dev/order: "1"`)}
	}
	w.push(both("1")...)
	w.sync(0)
	w.patch("kubectl-annotate", "ConfigMap/a", "{metadata: {annotations: {fleetloop.dev/hold: incident}}}")
	w.push(both("2")...)
	wantText(t, w.sync(0, "--timeout", "2m"), "is held (incident)")
	w.want("ConfigMap/b", value, "1")
}
