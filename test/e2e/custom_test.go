package e2e

import (
	"strings"
	"testing"
)

func typedCRD() string {
	return strings.Replace(crd("Widget"), "type: object, x-kubernetes-preserve-unknown-fields: true", `type: object, properties: {spec: {type: object, properties: {
  name: {type: string}, list: {type: array, items: {type: string}}, map: {type: object, additionalProperties: {type: string}},
  values: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}`, 1)
}

func TestNullsAndEmptiedMapsInACustomResource(t *testing.T) {
	w := newWorld(t)
	w.push(typedCRD(), custom("Widget", "w", "name: a, list: null, map: {x: z}, values: {unset: null}"))
	w.sync(0)
	w.want("Widget/w", ".spec", `{"map":{"x":"z"},"name":"a","values":{"unset":null}}`)

	w.push(typedCRD(), custom("Widget", "w", "name: a, map: {}"))
	w.sync(0)
	w.want("Widget/w", ".spec.map.x", "")
	w.patch("kubectl-edit", "Widget/w", "{spec: {map: {added: by-hand}}}")
	wantText(t, w.sync(0), "1 repaired")
	w.want("Widget/w", ".spec.map.added", "")

	w.push(typedCRD(), custom("Widget", "w", ""))
	w.sync(0)
	w.want("Widget/w", ".spec.name", "")
}

func TestOperatorThatBringsItsOwnCRDCanBeFixedAndIsWaitedFor(t *testing.T) {
	w := newWorld(t)
	w.push(probe())
	w.sync(0)
	w.push(probe(), deployment("operator", "bad", "", ""), custom("Widget", "w", ""))
	wantText(t, w.sync(1), "no kind Widget")

	w.push(probe(), deployment("operator", "good", "", ""), custom("Widget", "w", ""))
	waiting := w.start(w.loopArgs("sync", []string{"--wait"})...)
	w.await("Deployment/operator", image, "good")
	w.markReady()
	w.apply("operator", crd("Widget"))
	waiting.wait(0)
	w.wantPresent("Widget/w")
}

func TestNewCRDVersionHidesNoObject(t *testing.T) {
	w := newWorld(t)
	w.push(crd("Widget"), custom("Widget", "held", "size: 1"), custom("Widget", "leaving", ""))
	w.sync(0)
	w.patch("kubectl-annotate", "Widget/held", "{metadata: {annotations: {fleetloop.dev/hold: incident}}}")
	upgraded := []string{crd("Widget", "v2"), strings.Replace(custom("Widget", "held", "size: 2"), "/v1", "/v2", 1)}
	w.push(upgraded...)
	wantText(t, w.sync(0), "is held (incident)")
	w.want("Widget/held", ".spec.size", "1")

	w.patch("kubectl-annotate", "Widget/held", "{metadata: {annotations: {fleetloop.dev/hold: null}}}")
	w.sync(0)
	w.want("Widget/held", ".spec.size", "2")
	w.wantAbsent("Widget/leaving")
}

func TestOperatorIsPrunedOnlyAfterItsResourcesFinalizers(t *testing.T) {
	w := newWorld(t)
	w.runUntilApplied(w.push(probe(), crd("Widget"), custom("Widget", "w", ""), deployment("operator", "o:1", "", "")))
	w.patch("operator", "Widget/w", "{metadata: {finalizers: [example.com/clean-up]}}")
	w.awaitStatus("applied-revision", w.push(probe(), crd("Widget")), "reason", "PruneWaiting")
	wantText(t, w.status("message"), "the finalizers of Widget/")
	w.settle()
	w.wantPresent("Deployment/operator")
	w.patch("operator", "Widget/w", "{metadata: {finalizers: null}}")
	w.awaitAbsent("Deployment/operator")
	w.awaitStatus("phase", "Ready")
}
