package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fleetloop/fleetloop/test/lab"
)

const (
	twoPorts  = "ports: [{name: a, port: 80}, {name: b, port: 81}]"
	swapPorts = `[{"op":"move","from":"/spec/ports/0","path":"/spec/ports/-"}]`
)

func TestDriftIsRepairedAndExplained(t *testing.T) {
	w := newWorld(t)
	commit := w.push(configMap("a", "1"), service("web", twoPorts),
		deployment("web", "web:1", "replicas: 2,", "tolerations: [{key: a, operator: Exists}],"),
		"{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {value: one}}")
	loop := w.run()
	w.awaitStatus("applied-revision", commit)
	w.awaitStatus("applied-revision", w.pushFiles(files{"README.md": "a later commit"}))
	const pod = ".spec.template.spec"
	jsonPatch := func(kind, name, patch string) []string {
		return []string{"patch", kind, name, "--type=json", "-p", "[" + patch + "]"}
	}
	for _, edit := range []struct {
		kubectl          []string
		ref, path, value string
		story            string
	}{
		{[]string{"set", "image", "deploy/web", "main=evil"}, "Deployment/web", image, "web:1", "spec.template.spec.containers[name=main].image changed by kubectl-set"},
		{[]string{"scale", "deploy/web", "--replicas=7"}, "Deployment/web", replicas, "2", "spec.replicas changed by kubectl"},
		{[]string{"set", "env", "deploy/web", "DEBUG=1"}, "Deployment/web", pod + ".containers[0].env", "", "containers[name=main].env[name=DEBUG] changed by kubectl-set"},
		{jsonPatch("deploy", "web", `{"op":"add","path":"/spec/template/spec/tolerations/-","value":{"operator":"Exists"}}`), "Deployment/web", pod + ".tolerations", `[{"key":"a","operator":"Exists"}]`, "tolerations changed by kubectl-patch"},
		{jsonPatch("deploy", "web", `{"op":"add","path":"/spec/template/spec/hostAliases","value":[{"ip":"192.0.2.1","hostnames":["x"]}]}`), "Deployment/web", pod + ".hostAliases", "", "hostAliases[ip=192.0.2.1] changed by kubectl-patch"},
		{jsonPatch("configmap", "a", `{"op":"remove","path":"/data/value"}`), "ConfigMap/a", value, "1", "ConfigMap/NS/a: data.value changed by an unknown manager"},
		{jsonPatch("configmap", "a", `{"op":"replace","path":"/metadata/managedFields","value":[{}]}`), "ConfigMap/a", ".metadata.managedFields[*].manager", "fleetloop/NS", "metadata.managedFields"},
		{[]string{"label", "configmap", "a", "fleetloop.dev/fleet-"}, "ConfigMap/a", `.metadata.labels.fleetloop\.dev/fleet`, "NS", "metadata.labels.fleetloop.dev/fleet"},
		{[]string{"patch", "service", "web", "--type=json", "-p", swapPorts}, "Service/web", ".spec.ports[*].name", "a b", "Service/NS/web: spec.ports"},
		{[]string{"patch", "secret", "s", "-p", `{"data":{"value":"dHdv"}}`}, "Secret/s", value, "b25l", "Secret/NS/s: data.value changed by kubectl-patch"},
		{[]string{"delete", "configmap", "a"}, "ConfigMap/a", annotation("revision"), commit, "ConfigMap/NS/a was deleted"},
	} {
		w.kubectl(edit.kubectl...)
		w.awaitInStatus("last-drift", edit.story)
		wantText(t, w.status("last-drift"), "; repaired")
		w.want(edit.ref, edit.path, edit.value)
	}
	wantText(t, w.kubectl("get", "events", "--field-selector", "involvedObject.name=web,reason=DriftRepaired"), "image changed by kubectl-set")
	wantText(t, loop.output(), "msg=drift cluster=one object=Deployment/"+w.name+"/web", "managers=[kubectl-set] repaired=true")
}

func TestWhatOthersMayOwnIsNotDrift(t *testing.T) {
	w := newWorld(t)
	w.runUntilApplied(w.push(deployment("web", "web:1", "", ""), configMap("a", "1")))
	w.tap.Reset()
	w.markReady()
	w.patch("argocd-application-controller", "Deployment/web", "{metadata: {annotations: {mesh: injected}}}")
	w.patch("leader-election", "ConfigMap/a", "{data: {holder: pod-1}}")
	w.kubectl("scale", "deploy/web", "--replicas=3")
	w.kubectl("rollout", "restart", "deploy/web")
	w.markReady()
	w.awaitStatus("phase", "Ready")
	w.wantNoObjectWrites()
	w.wantStatus("last-drift", "")

	// They also survive a repair, and a commit.
	restarted := w.field("Deployment/web", ".spec.template.metadata.annotations")
	w.kubectl("set", "env", "deploy/web", "DEBUG=1")
	w.awaitInStatus("last-drift", "DEBUG")
	w.awaitStatus("applied-revision", w.push(deployment("web", "web:2", "", ""), configMap("a", "2")))
	w.want("Deployment/web", ".spec.template.metadata.annotations", restarted)
	w.want("Deployment/web", ".metadata.annotations.mesh", "injected")
	w.want("Deployment/web", replicas, "3")
	w.want("ConfigMap/a", ".data.holder", "pod-1")
}

func TestReportAndIgnore(t *testing.T) {
	w := newWorld(t)
	w.write(clusterYAML("drift: report"))
	objects := []string{annotated(probe(), "fleetloop.dev/drift: repair"), configMap("gone", "1"), annotated(configMap("ignored", "1"), "fleetloop.dev/drift: ignore")}
	loop := w.runUntilApplied(w.push(append(objects, configMap("reported", "1"))...))
	w.patch("kubectl-edit", "ConfigMap/ignored", "{data: {value: mine, extra: mine}}")
	w.settle()
	w.wantStatus("phase", "Ready")

	w.patch("kubectl-edit", "ConfigMap/reported", "{data: {value: mine}}")
	w.awaitStatus("phase", "Drifted", "reason", "DriftReported")
	wantText(t, w.status("last-drift"), "/reported: data.value changed by kubectl-edit", "not repaired")
	w.patch("kubectl-edit", "ConfigMap/reported", `{data: {value: "1"}}`)
	w.awaitStatus("phase", "Ready")

	w.patch("kubectl-edit", "ConfigMap/reported", "{data: {value: mine}}")
	w.delete("ConfigMap/gone")
	loop.stop()
	w.push(append(objects, configMap("reported", "1"), configMap("unrelated", "1"))...)
	w.sync(1)
	w.want("ConfigMap/reported", value, "mine")
	w.want("ConfigMap/ignored", value, "mine")
	w.wantAbsent("ConfigMap/gone")

	// A commit that changes the object is applied in any mode.
	objects[2] = strings.Replace(objects[2], `"1"`, `"2"`, 1)
	w.push(append(objects, configMap("reported", "2"))...)
	w.sync(1)
	w.want("ConfigMap/reported", value, "2")
	w.want("ConfigMap/ignored", ".data", `{"extra":"mine","value":"2"}`)

	w.pushFiles(clusterYAML("drift: repair"))
	w.sync(0)
	w.wantPresent("ConfigMap/gone")
}

func TestEditsMadeWhileAwayAreFoundOnReturn(t *testing.T) {
	w := newWorld(t)
	w.push(append(configMaps("c", 10, "1"), deployment("web", "web:1", "", ""), service("web", twoPorts))...)
	w.sync(0)
	w.kubectl("patch", "service", "web", "--type=json", "-p", swapPorts)
	w.patch("someone", "ConfigMap/c0", "{data: {value: edited}}")
	w.patch("someone", "ConfigMap/c1", "{data: null}")
	w.delete("ConfigMap/c2")
	w.kubectl("set", "env", "deploy/web", "DEBUG=1")
	w.tap.Reset()
	wantText(t, w.sync(0), "5 repaired")
	w.want("Service/web", ".spec.ports[*].name", "a b")
	wantEqual(t, "the requests about untouched objects", len(w.tap.Requests(func(r lab.Request) bool { return strings.HasSuffix(r.Path, "/c5") })), 0)
	for _, ref := range []string{"ConfigMap/c0", "ConfigMap/c1", "ConfigMap/c2"} {
		w.want(ref, value, "1")
	}
	w.want("Deployment/web", ".spec.template.spec.containers[0].env", "")
}

func TestResyncFindsWhatLeftNoTrace(t *testing.T) {
	w := newWorld(t)
	w.push(service("web", twoPorts))
	w.sync(0)
	// A controller's write accounts for the new version, and so hides the edit.
	w.kubectl("patch", "service", "web", "--type=json", "-p", swapPorts)
	w.patch("controller", "Service/web", "{metadata: {annotations: {seen: today}}}")
	wantNoText(t, w.sync(0), "repaired")
	w.pushFiles(files{"fleet.yaml": fleetYAML(`resync: "@every 2s"`)})
	w.run()
	w.await("Service/web", ".spec.ports[*].name", "a b")
	verified := w.status("verified-at")
	eventually(t, "verified-at moves on", func() bool { return w.status("verified-at") > verified })
}

func TestFightIsNamedAndBackedOff(t *testing.T) {
	w := newWorld(t)
	w.runUntilApplied(w.push(probe(), configMap("contested", "git")))
	rounds := 0
	eventually(t, "the fight is noticed", func() bool {
		if w.field("ConfigMap/contested", value) == "git" {
			w.patch("stubborn-operator", "ConfigMap/contested", "{data: {value: operator}}")
			rounds++
		}
		return w.status("reason") == "Fight"
	})
	wantEqual(t, "the operator's writes", rounds, 6)
	wantText(t, w.status("message"), "/contested: data.value changed by stubborn-operator", "fleetloop, which backs off until")
	w.settle()
	w.await("ConfigMap/contested", value, "git")
	w.awaitStatus("phase", "Ready")
}

func TestHoldOnAnObjectStopsRepairApplyAndPruneUntilItExpires(t *testing.T) {
	w := newWorld(t)
	first := w.push(probe(), configMap("a", "1"), configMap("leaving", "1"))
	w.runUntilApplied(first)
	w.kubectl("annotate", "configmap", "a", "leaving", "fleetloop.dev/hold=incident 42")
	w.patch("kubectl-edit", "ConfigMap/a", "{data: {value: hotfix}}")
	w.awaitStatus("phase", "Waiting", "reason", "Held")
	wantText(t, w.status("message"), "ConfigMap/"+w.name+"/a is held (incident 42)")

	second := w.push(probe(), configMap("a", "2"), configMap("b", "1"))
	w.await("ConfigMap/b", value, "1")
	w.settle()
	w.want("ConfigMap/a", value, "hotfix")
	w.wantStatus("applied-revision", first)

	w.patch("kubectl-annotate", "ConfigMap/a", fmt.Sprintf("{metadata: {annotations: {fleetloop.dev/hold-until: %q}}}", time.Now().Add(2*time.Second).Format(time.RFC3339)))
	w.awaitStatus("applied-revision", second)
	w.want("ConfigMap/a", value, "2")
	w.wantPresent("ConfigMap/leaving")
	w.kubectl("annotate", "configmap", "leaving", "fleetloop.dev/hold-")
	w.awaitAbsent("ConfigMap/leaving")
}
