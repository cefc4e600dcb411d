package e2e

import (
	"strings"
	"testing"
)

func TestHoldAndReleaseACluster(t *testing.T) {
	w := newWorld(t)
	w.hideBehind("http")
	first := w.push(probe(), configMap("a", "1"))
	wantText(t, w.command(0, "hold", "--reason", "not yet"), "one: held (not yet) until the hold is lifted")
	w.run()
	w.awaitStatus("phase", "Suspended", "reason", "Held")
	w.wantAbsent("ConfigMap/a")
	w.command(0, "release", "--cluster", "one")
	w.awaitStatus("applied-revision", first)

	w.command(0, "hold", "--reason", "incident 42", "--for", "1h")
	w.awaitStatus("phase", "Suspended")
	w.delete("ConfigMap/probe")
	second := w.push(probe(), configMap("a", "2"))
	w.awaitStatus("target-revision", second, "applied-revision", first)
	w.wantAbsent("ConfigMap/probe")
	wantText(t, w.command(0, "status"), "Suspended", "incident 42")

	w.command(0, "hold", "--reason", "nearly done", "--for", "2s")
	w.awaitStatus("applied-revision", second, "phase", "Ready")
	w.wantPresent("ConfigMap/probe")
}

func TestStatusSaysWhenNothingKeepsItUpToDate(t *testing.T) {
	w := newWorld(t)
	commit := w.push(probe())
	wantText(t, w.command(1, "status"), "Unknown", "run reconciler sync")
	watching := w.start("status", "--watch")
	watching.awaitLog("Unknown")
	w.sync(0)
	watching.awaitLog("Ready")
	watching.stop()
	wantText(t, w.command(0, "status"), commit[:7], "1/1 healthy")

	w.patch("test", "ConfigMap/NS", `{metadata: {annotations: {fleetloop.dev/verified-at: "2020-01-01T00:00:00Z", fleetloop.dev/message: "\e[2Jgotcha"}}}`)
	out := w.command(1, "status")
	wantText(t, out, "is the reconciler running?", "gotcha")
	wantNoText(t, out, "\x1b")
}

func TestHealthRulesSetThePhaseAndStatusSumsAnObject(t *testing.T) {
	w := newWorld(t)
	two := w.addSite("two", w.servers[1])
	w.setKubeconfig(w.tapped("one"), w.servers[1].Context("two"))
	const widgets = "NS.example.com/v1"
	w.push(crd("Widget"), crd("Gadget"), custom("Widget", "w", ""), custom("Gadget", "g", ""), deployment("web", "web:1", "replicas: 3,", ""),
		rule(widgets, "Widget", "healthInterpretation", "function InterpretHealth(o) return (o.status or {}).ready ~= nil end"),
		rule(widgets, "Widget", "statusReflection", "function ReflectStatus(o) return {up = o.status.ready} end"),
		rule(widgets, "Widget", "statusAggregation", "function AggregateStatus(o, items) o.status = {up = items[1].status.up + items[2].status.up}; return o end"),
		`{apiVersion: fleetloop.dev/v1alpha1, kind: HealthCheck, metadata: {name: gadgets}, spec: {target: {group: NS.example.com, kind: Gadget},
  lua: 'if obj.status then return {status = "Degraded", message = obj.status.fault} end return {status = "Healthy"}'}}`)
	w.run()
	for ready, s := range map[string]*site{"2": w.site, "5": two} {
		s.awaitStatus("objects", "3/5 healthy")
		s.markReady()
		s.awaitInStatus("message", "rule widget-healthinterpretation-rule finds it not healthy")
		s.patch("operator", "Widget/w", "{status: {ready: "+ready+"}}", "status")
		s.awaitStatus("phase", "Ready")
	}
	table := strings.Join(strings.Fields(w.command(0, "status", "--object", w.expand("widget/NS/w"))), " ")
	wantText(t, table, "one Healthy up=2", "two Healthy up=5", "(fleet) 2/2 healthy up=7")
	wantText(t, w.command(0, "status", "-o", "json", "--object", w.expand("Deployment/NS/web")), `"aggregatedStatus": {`, `"readyReplicas": 6`)

	two.patch("operator", "Gadget/g", "{status: {fault: it is on fire}}", "status")
	two.awaitStatus("phase", "Degraded", "reason", "Unhealthy", "message", "Gadget/g is Degraded: it is on fire", "healthy-since", "")
	wantText(t, w.command(1, "status", "--object", "Gadget/g"), "it is on fire", "1/2 healthy")
	w.wantStatus("phase", "Ready")
}

func TestDependencyRuleOrdersTheApplyAndKeepsWhatIsNeeded(t *testing.T) {
	w := newWorld(t)
	needs := rule("v1", "ConfigMap", "dependencyInterpretation", `function GetDependencies(o)
  if o.metadata.name ~= "first-by-name" then return {} end
  return {{apiVersion = "apps/v1", kind = "Deployment", name = "web"}, {apiVersion = "v1", kind = "Service", labelSelector = {matchLabels = {a = "b"}}}}
end`)
	w.push(needs, configMap("first-by-name", "1"), deployment("web", "web:1", "", ""), service("db, labels: {a: b}", "clusterIP: None"))
	w.sync(0)
	writes := w.objectWrites()
	wantText(t, writes[len(writes)-1].Path, "first-by-name")

	w.push(needs, configMap("first-by-name", "1"))
	wantText(t, w.sync(1), "2 deletions held because ConfigMap/"+w.name+"/first-by-name still refers to")
	w.push(needs, probe())
	wantText(t, w.sync(0), "3 pruned")
}
