package e2e

import (
	"slices"
	"strings"
	"testing"
)

func TestPruneDeletesOnlyWhatTheInventoryListsAndIsStillOurs(t *testing.T) {
	w := newWorld(t)
	w.push(probe(), configMap("leaving", "1"), configMap("handed-over", "1"), configMap("recreated", "1"), configMap("opted-out-live", "1"),
		annotated(configMap("ours", "1"), "fleetloop.dev/prune: disabled"),
		annotated(configMap("flux", "1"), "kustomize.toolkit.fluxcd.io/prune: disabled"),
		annotated(configMap("argo", "1"), `argocd.argoproj.io/sync-options: "Validate=false,Prune=false"`),
		annotated(configMap("helm", "1"), "helm.sh/resource-policy: keep"))
	w.sync(0)
	child := w.get("ConfigMap/leaving")
	w.apply("operator", `{apiVersion: v1, kind: ConfigMap, metadata: {name: child, labels: {fleetloop.dev/fleet: NS},
  annotations: {fleetloop.dev/digest: "`+child.GetAnnotations()["fleetloop.dev/digest"]+`"}}, data: {value: copied}}`)
	w.kubectl("annotate", "configmap", "opted-out-live", "fleetloop.dev/prune=disabled")
	w.delete("ConfigMap/recreated")
	wantText(t, w.sync(0), "1 repaired")
	w.apply("fleetloop/other", "{apiVersion: v1, kind: ConfigMap, metadata: {name: handed-over, labels: {fleetloop.dev/fleet: other}}}")

	w.push(probe())
	wantText(t, w.sync(0), "2 pruned")
	w.wantAbsent("ConfigMap/leaving", "ConfigMap/recreated")
	w.wantPresent("ConfigMap/handed-over", "ConfigMap/ours", "ConfigMap/flux", "ConfigMap/argo", "ConfigMap/helm", "ConfigMap/opted-out-live")
	w.want("ConfigMap/child", value, "copied")
	w.wantStatus("phase", "Ready")
}

func TestMovingAnObjectIsNoDeletion(t *testing.T) {
	w := newWorld(t)
	w.push(crd("Gadget", "v2"), custom("Gadget", "g", "size: 1"), configMap("a", "1"))
	w.sync(0)
	gadget, a := w.field("Gadget/g", uid), w.field("ConfigMap/a", uid)

	// The Gadget changes its version, and loses the namespace that kustomize stamped on it.
	w.write(files{
		"clusters/one/kustomization.yaml": "resources: [objects.yaml, ../../base]\n",
		"base/kustomization.yaml":         "namespace: NS\nresources: [a.yaml]\n", "base/a.yaml": configMap("a", "1"),
	})
	w.push(crd("Gadget", "v2"), strings.Replace(custom("Gadget", "g", "size: 2"), "/v1", "/v2", 1))
	wantNoText(t, w.sync(0), "pruned")
	w.want("Gadget/g", uid, gadget)
	w.want("Gadget/g", ".spec.size", "2")
	w.want("ConfigMap/a", uid, a)
}

func TestDeletionsOverTheBudgetWaitForTheirExactToken(t *testing.T) {
	w := newWorld(t)
	two := w.addSite("two", w.servers[1])
	w.setKubeconfig(w.tapped("one"), w.servers[1].Context("two"))
	w.push(append(configMaps("c", 11, "1"), configMap("stays", "1"), configMap("late", "1"))...)
	w.sync(0)

	commit := w.push(configMap("stays", "2"), configMap("late", "1"))
	wantText(t, w.sync(1), "11 deletions held because 11 of 13 objects is over the budget")
	w.want("ConfigMap/stays", value, "2")
	w.wantStatus("phase", "Waiting", "reason", "PruneHeld", "applied-revision", commit)
	wantText(t, w.status("held-deletions"), "/c0, ", "/c10, ", "/c9")
	token := w.status("prune-approval")
	wantText(t, w.status("message"), token)
	two.wantStatus("prune-approval", token)

	// Neither a deletion by hand, nor a larger fleet, nor an approval that is wrong or over releases them.
	w.delete("ConfigMap/c0")
	grown := append(configMaps("new", 40, "1"), configMap("stays", "2"))
	w.write(files{"fleet.yaml": fleetYAML(`prune: {approve: [{token: ` + token + `, until: "2020-01-01"}, {token: 00000000, until: "2999-01-01"},
  {token: ` + token + `, until: "2999-01-01", selector: {matchLabels: {env: other}}}]}`)})
	w.push(append(grown, configMap("late", "1"))...)
	w.sync(1)
	w.wantStatus("prune-approval", token)

	w.write(approving(token))
	w.push(grown...)
	wantText(t, w.sync(1), "12 deletions held")
	w.wantPresent("ConfigMap/c1", "ConfigMap/late")

	w.push(append(grown, configMap("late", "1"))...)
	w.sync(0)
	for _, s := range []*site{w.site, two} {
		wantEqual(t, "the number of ConfigMaps", len(s.names("ConfigMap")), 42)
		s.wantStatus("phase", "Ready", "prune-approval", "", "held-deletions", "")
	}
}

func TestProtectedKindsAndAnEmptyRenderAreHeld(t *testing.T) {
	w := newWorld(t)
	w.push(claim, configMap("a", "1"), configMap("b", "1"))
	w.sync(0)
	w.push(configMap("a", "1"))
	wantText(t, w.sync(1), "prune.protect lists PersistentVolumeClaim")
	w.wantAbsent("ConfigMap/b")
	w.push()
	wantText(t, w.sync(1), "2 deletions held because the overlay renders no objects")
	w.wantPresent("ConfigMap/a", "PersistentVolumeClaim/data")
	w.pushFiles(approving(w.status("prune-approval")))
	w.sync(0)
	w.wantAbsent("ConfigMap/a", "PersistentVolumeClaim/data")
}

func TestNamespaceOrCRDThatHoldsWantedObjectsIsNeverDeleted(t *testing.T) {
	w := newWorld(t)
	w.write(files{"clusters/one/kustomization.yaml": "namespace: NS-app\nresources: [objects.yaml]\n"})
	namespace, widget := "{apiVersion: v1, kind: Namespace, metadata: {name: NS-app}}", custom("Widget", "w", "")
	w.push(namespace, crd("Widget"), widget)
	loop := w.run()
	w.awaitStatus("phase", "Ready")
	w.push(widget)
	w.awaitStatus("reason", "PruneHeld")
	w.pushFiles(approving(w.status("prune-approval")))
	w.awaitStatus("reason", "PruneBlocked")
	wantText(t, w.status("message"), "still holds Widget/"+w.name+"-app/w")
	w.wantPresent("Namespace/NS-app", "CustomResourceDefinition/widgets.NS.example.com", "Widget/NS-app/w")

	w.push(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}}`)
	w.awaitAbsent("Namespace/NS-app")
	w.awaitAbsent("CustomResourceDefinition/widgets.NS.example.com")
	w.awaitStatus("phase", "Ready")
	loop.awaitLog(`msg="object pruned" cluster=one object=Widget/`)
}

func TestRenameKeepsTheOldWorkloadUntilTheNewOneIsHealthy(t *testing.T) {
	w := newWorld(t)
	w.push(probe(), deployment("web", "web:1", "", ""))
	w.run()
	w.awaitStatus("objects", "1/2 healthy")
	w.markReady()

	w.awaitStatus("applied-revision", w.push(probe(), deployment("web2", "web:bad", "", "")))
	wantText(t, w.status("message"), w.expand("1 deletion waiting because Deployment/NS/web2 is not healthy yet: Deployment/NS/web"))
	w.awaitStatus("applied-revision", w.push(probe(), deployment("web2", "web:bad", "", ""), configMap("unrelated", "1")))
	w.wantPresent("Deployment/web")
	w.markReady()
	w.awaitAbsent("Deployment/web")

	w.awaitStatus("applied-revision", w.push(probe(), deployment("web3", "web:bad", "", ""), configMap("unrelated", "1")))
	w.pushFiles(approving(w.status("prune-approval")))
	w.awaitAbsent("Deployment/web2")
}

func TestSupersededConfigMapsStayWhileAPodUsesThemAndCostNoBudget(t *testing.T) {
	w := newWorld(t)
	generate := func(value string) files {
		return files{"clusters/one/kustomization.yaml": "namespace: NS\nconfigMapGenerator: [{name: used, literals: [v=" + value + "]}, {name: idle, literals: [v=" + value + "]}]\n"}
	}
	w.write(files{"fleet.yaml": fleetYAML("prune: {maxObjects: 0, maxPercent: 0}")})
	w.pushFiles(generate("1"))
	w.run()
	w.awaitStatus("phase", "Ready")
	old := w.names("ConfigMap")
	w.apply("replicaset-controller", `{apiVersion: v1, kind: Pod, metadata: {name: old}, spec: {containers: [{name: c, image: c}], volumes: [{name: v, configMap: {name: `+old[1]+`}}]}}`)

	w.awaitStatus("applied-revision", w.pushFiles(generate("2")), "reason", "PruneWaiting")
	wantText(t, w.status("message"), "Pod/"+w.name+"/old still uses")
	w.wantAbsent("ConfigMap/" + old[0])
	w.wantPresent("ConfigMap/" + old[1])
	w.delete("Pod/old")
	w.awaitAbsent("ConfigMap/" + old[1])
	w.awaitStatus("phase", "Ready")
}

func TestRefusedDeletionIsReportedAndRetried(t *testing.T) {
	w := newWorld(t)
	w.push(probe(), configMap("guarded", "1"))
	w.run()
	w.awaitStatus("phase", "Ready")
	w.kubectlWith(admissionPolicy("DELETE", "false"), "apply", "-f", "-")
	w.awaitRefusal("delete", "configmap", "guarded")
	w.push(probe())
	w.awaitStatus("phase", "Failed", "reason", "PruneFailed")
	wantText(t, w.status("message"), "ConfigMap/"+w.name+"/guarded", "not on my watch")
	w.kubectl("delete", "validatingadmissionpolicybinding", w.name)
	w.awaitAbsent("ConfigMap/guarded")
	w.awaitStatus("phase", "Ready")
}

func TestNothingIsPrunedAfterAFailedApply(t *testing.T) {
	w := newWorld(t)
	w.push(configMap("old", "1"), configMap("Bad_", "1"))
	w.sync(1)
	w.push(configMap("new", "1"), configMap("Bad_", "1"))
	w.sync(1)
	w.wantPresent("ConfigMap/old", "ConfigMap/new")
	w.push(configMap("new", "1"))
	w.sync(0)
	wantEqual(t, "the ConfigMaps", slices.Equal(w.names("ConfigMap"), []string{"new"}), true)
}

func TestObjectThatReturnsWhileItIsBeingDeletedIsCreatedAgain(t *testing.T) {
	w := newWorld(t)
	w.write(clusterYAML("drift: ignore"))
	w.push(probe(), configMap("a", "1"))
	w.sync(0)
	w.patch("operator", "ConfigMap/a", "{metadata: {finalizers: [example.com/slow]}}")
	w.push(probe())
	w.sync(0)
	w.push(probe(), configMap("a", "1"))
	wantText(t, w.sync(0), "it is being deleted")
	w.patch("operator", "ConfigMap/a", "{metadata: {finalizers: null}}")
	w.sync(0)
	w.wantPresent("ConfigMap/a")
}
