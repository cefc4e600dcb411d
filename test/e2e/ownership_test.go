package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/fleetloop/fleetloop/test/lab"
)

func TestAdoptionKeepsTheObjectAndADroppedFieldReallyGoes(t *testing.T) {
	w := newWorld(t)
	const selector = "nodeSelector: {pool: old},"
	creators := map[string][]string{
		"client-side": {"apply"}, "created": {"create"}, "server-side": {"apply", "--server-side"},
		"helm": {"create", "--field-manager=helm"},
		"flux": {"apply", "--server-side", "--field-manager=kustomize-controller"},
		"argo": {"apply", "--field-manager=argocd-controller"},
	}
	var equal, trimmed []string
	before := map[string]string{}
	identity := func(name string) string {
		return w.field("Deployment/"+name, uid) + w.field("Deployment/"+name, ".spec")
	}
	for name, command := range creators {
		w.kubectlWith("---\n"+deployment(name, "web:1", "", selector), append(command, "-f", "-")...)
		equal, trimmed = append(equal, deployment(name, "web:1", "", selector)), append(trimmed, deployment(name, "web:1", "", ""))
	}
	w.kubectl("rollout", "restart", "deploy/helm")
	w.kubectl("scale", "deploy/flux", "--replicas=4")
	for name := range creators {
		before[name] = identity(name)
	}

	w.push(equal...)
	wantText(t, w.sync(0), "6 updated")
	for name := range creators {
		wantEqual(t, "the UID and spec of "+name, identity(name), before[name])
	}
	w.tap.Reset()
	w.sync(0)
	w.wantNoObjectWrites()

	w.push(trimmed...)
	w.sync(0)
	for name := range creators {
		w.want("Deployment/"+name, ".spec.template.spec.nodeSelector", "")
	}
}

func TestAdoptionTakesOverFieldsThatClash(t *testing.T) {
	w := newWorld(t)
	w.kubectlWith("---\n"+service("web", "ports: [{name: http, port: 8080}]"), "apply", "-f", "-")
	was := w.field("Service/web", uid)
	w.push(service("web", "ports: [{name: http, port: 80}]"))
	w.sync(0)
	w.want("Service/web", ".spec.ports[*].port", "80")
	w.want("Service/web", uid, was)
}

func TestAnotherFleetsObjectIsRefusedByNameUntilAdopted(t *testing.T) {
	w := newWorld(t)
	w.push(probe(), configMap("shared", "first"))
	w.sync(0)
	was := w.field("ConfigMap/shared", uid)

	rival := newWorldOn(t, w.server)
	rival.write(files{"clusters/one/kustomization.yaml": "namespace: " + w.name + "\nresources: [objects.yaml]\n"})
	rival.push(configMap("shared", "first"))
	wantText(t, rival.sync(1), fmt.Sprintf("belongs to the fleet %q", w.name))
	w.want("ConfigMap/shared", `.metadata.labels.fleetloop\.dev/fleet`, w.name)

	rival.sync(0, "--adopt")
	w.want("ConfigMap/shared", ".metadata.managedFields[*].manager", "fleetloop/"+rival.name)
	wantText(t, w.sync(1), fmt.Sprintf("belongs to the fleet %q", rival.name))
	w.push(probe())
	w.sync(0)
	w.want("ConfigMap/shared", uid, was)
}

func TestTwoDirectoriesOrTwoReposOnOneServerAreRefused(t *testing.T) {
	w := newWorld(t)
	w.push(configMap("a", "1"))
	w.sync(0)

	w.setKubeconfig(w.tapped("renamed"))
	w.git("mv", "clusters/one", "clusters/renamed")
	w.pushFiles(nil)
	w.tap.Reset()
	wantText(t, w.sync(1), `already the cluster "one"`, "--adopt")
	wantEqual(t, "the number of writes", len(w.tap.Requests(lab.Request.IsWrite)), 0)
	w.sync(0, "--adopt")
	w.wantStatus("cluster", "renamed")
	w.sync(0)

	other := must(lab.NewRepo(t.TempDir()))(t)
	must(other.Push("another history", files{
		"fleet.yaml":                          w.expand(fleetYAML("")),
		"clusters/renamed/kustomization.yaml": w.expand("namespace: NS\nresources: [b.yaml]\n"), "clusters/renamed/b.yaml": configMap("b", "1"),
	}))(t)
	w.url = other.Bare
	wantText(t, w.sync(1), "another repository or path")
	w.wantPresent("ConfigMap/a")
	w.wantAbsent("ConfigMap/b")
}

func TestSyncBesideARunIsNotUndone(t *testing.T) {
	w := newWorld(t)
	first := w.push(probe(), configMap("a", "1"), configMap("old", "1"))
	loop := w.run("--poll", "1h")
	w.awaitStatus("applied-revision", first)

	second := w.push(probe(), configMap("a", "2"), configMap("new", "1"))
	w.sync(0)
	loop.awaitLog("revision=" + second)
	w.settle()
	w.want("ConfigMap/a", value, "2")
	wantEqual(t, "the ConfigMaps", strings.Join(w.names("ConfigMap"), " "), "a new probe")
	wantNoText(t, loop.output(), "object=ConfigMap/"+w.name+"/a ", "object=ConfigMap/"+w.name+"/old ")
}

func TestNewerStatusFormatIsRefused(t *testing.T) {
	w := newWorld(t)
	w.push(configMap("a", "1"))
	w.sync(0)
	w.patch("test", "ConfigMap/NS", `{metadata: {annotations: {fleetloop.dev/format: "2"}}}`)
	w.push(configMap("b", "1"))
	w.tap.Reset()
	wantText(t, w.sync(1), `format "2"`, "upgrade")
	wantEqual(t, "the number of writes", len(w.tap.Requests(lab.Request.IsWrite)), 0)
}

func TestWriterDoesNotInsistOnItsWordingAtEveryEvent(t *testing.T) {
	w := newWorld(t)
	w.runUntilApplied(w.push(probe()))
	reword := func() {
		w.patch("another-reconciler", "ConfigMap/NS", "{metadata: {annotations: {fleetloop.dev/message: other words}}}")
	}
	reword()
	w.awaitInStatus("message", "healthy")
	w.tap.Reset()
	reword()
	eventually(t, "it has read the record again", func() bool { return len(w.tap.Requests(notWatch)) > 0 })
	w.settle()
	w.awaitInStatus("last-drift", "probe")
	// The one write is the repair's.
	if writes := w.tap.Requests(func(r lab.Request) bool { return r.Method == http.MethodPut }); len(writes) != 1 {
		t.Errorf("the status was written %d times", len(writes))
	}
}
