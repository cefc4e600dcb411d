package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fleetloop/fleetloop/internal/object"
)

func workloadPolicy(name, spec string) string {
	return "apiVersion: fleetloop.dev/v1alpha1\nkind: WorkloadPolicy\nmetadata: {name: " + name + "}\nspec: " + spec
}

func TestPolicyReachesEveryPodBearingKind(t *testing.T) {
	f := newFixture(t)
	const template = "template: {spec: {containers: []}}"
	manifests := []string{
		workloadPolicy("p", "{nodeSelector: {pool: cloud}}"),
		"{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: []}}",
		"{apiVersion: v1, kind: PodTemplate, metadata: {name: a}, " + template + "}",
		"{apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {jobTemplate: {spec: {" + template + "}}}}",
	}
	for _, kind := range []string{"apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet", "apps/v1 ReplicaSet", "batch/v1 Job", "v1 ReplicationController", "example.com/v1 Deployment"} {
		apiVersion, kind, _ := strings.Cut(kind, " ")
		manifests = append(manifests, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: a}, spec: {%s}}", apiVersion, kind, template))
	}
	set := f.render(overlay(manifests...))
	for _, o := range set.Objects {
		if strings.Contains(o.JSON(), `{"containers":[],"nodeSelector":{"pool":"cloud"}}`) != o.ID.IsBuiltIn() || len(set.Objects) != 10 {
			t.Errorf("got %s among %d", o.JSON(), len(set.Objects))
		}
	}
}

func TestPodEdits(t *testing.T) {
	f := newFixture(t)
	const pod = `nodeSelector: {a: old, b: kept}, tolerations: [{operator: Exists}, {key: spot, value: "1"}, {key: spot, operator: Exists, effect: NoExecute, tolerationSeconds: 5}],
  hostAliases: [{ip: 192.0.2.1, hostnames: [a, b]}, {ip: 192.0.2.2, hostnames: [c]}, {ip: "2001:db8::1", hostnames: [a]}, {ip: 192.0.2.1, hostnames: [d]}]`
	for _, c := range []struct{ spec, field, want string }{
		{"nodeSelector: {a: new, gpu: true}", "nodeSelector", `{"a":"new","b":"kept","gpu":"true"}`},
		{"tolerations: {replace: []}", "tolerations", "null"},
		{"tolerations: {replace: [{key: x}, {key: y}], remove: [{key: x}], add: [{key: x, value: v}]}", "tolerations", `[{"key":"y"},{"key":"x","value":"v"}]`},
		{"tolerations: {remove: [{key: spot}]}", "tolerations", `[{"operator":"Exists"}]`},
		{"tolerations: {remove: [{operator: Exists}]}", "tolerations", `[{"key":"spot","value":"1"}]`},
		{`tolerations: {remove: [{key: ""}, {operator: Equal}], add: [{key: spot, operator: Exists, effect: NoExecute, tolerationSeconds: 9}]}`, "tolerations",
			`[{"effect":"NoExecute","key":"spot","operator":"Exists","tolerationSeconds":9}]`},
		{"tolerations: {remove: [{operator: Exists}], add: [{key: spot, operator: Equal, value: 1}]}", "tolerations", `[{"key":"spot","value":"1"}]`},
		{"hostAliases: [{ip: 192.0.2.9, hostnames: [a, c]}, {ip: '2001:DB8:0::1', hostnames: [e, a]}]", "hostAliases",
			`[{"hostnames":["b","d"],"ip":"192.0.2.1"},{"hostnames":["a","e"],"ip":"2001:db8::1"},{"hostnames":["a","c"],"ip":"192.0.2.9"}]`},
	} {
		f.want(f.find(f.render(overlay(deployment("web", pod), workloadPolicy("p", "{"+c.spec+"}"))), "Deployment"), "spec template spec "+c.field, c.want)
	}
}

func TestPoliciesRunInOrderOnFinalNamesInTheirOwnNamespace(t *testing.T) {
	f := newFixture(t)
	set := f.render(files{
		"o/kustomization.yaml": "resources: [../a, ../b, x.yaml]",
		"a/kustomization.yaml": "namespace: a\nnamePrefix: a-\nresources: [x.yaml]", "b/kustomization.yaml": "namespace: b\nresources: [x.yaml]",
		"a/x.yaml": deployment("web", "containers: []") + "\n---\n" + workloadPolicy("local", "{nodeSelector: {local: a}}"),
		"b/x.yaml": deployment("web, labels: {tier: front}", "containers: []"),
		"o/x.yaml": strings.Join([]string{
			workloadPolicy("a", "{order: 1, nodeSelector: {last: a}}"), workloadPolicy("z", "{nodeSelector: {last: z, name: z}}"), workloadPolicy("m", "{nodeSelector: {name: m}}"),
			workloadPolicy("prefixed", "{target: {name: 'a-.*'}, replicas: 4}"), workloadPolicy("labelled", "{target: {labelSelector: tier=front}, replicas: 0}"),
			workloadPolicy("missed", "{target: {kind: Deployment, name: we}, replicas: 9}"),
		}, "\n---\n"),
	})
	f.want(f.find(set, "Deployment/a"), "spec", `{"replicas":4,"template":{"spec":{"containers":[],"nodeSelector":{"last":"a","local":"a","name":"z"}}}}`)
	f.want(f.find(set, "Deployment/b"), "spec", `{"replicas":0,"template":{"spec":{"containers":[],"nodeSelector":{"last":"a","name":"z"}}}}`)
	if len(set.Warnings) != 1 || !strings.Contains(set.Warnings[0], "WorkloadPolicy/missed: its target Deployment/we matches no workload") {
		t.Errorf("got %v", set.Warnings)
	}
}

func TestPolicyOnCustomKinds(t *testing.T) {
	f := newFixture(t)
	const ray = "{apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: r}, spec: {head: {template: {spec: {}}}, groups: [{template: {spec: {}}}, {}, {template: {spec: {}}}]}}"
	on := func(more string) files {
		return overlay(ray, workloadPolicy("p", "{target: {kind: RayCluster}, nodeSelector: {a: b}, "+more+"}"))
	}
	for paths, want := range map[string]int{
		"spec": 1, "spec.head.template.spec, 'spec.groups[*].template.spec'": 3, "'spec.groups[].template.spec'": 2,
		"spec.groups.template.spec": 2, "'spec.groups[2].template.spec'": 1, "spec.heda.template.spec": 0,
	} {
		set := f.render(on("podSpecPaths: [" + paths + "]"))
		if got := strings.Count(set.Objects[0].JSON(), `"nodeSelector":{"a":"b"}`); got != want || (len(set.Warnings) > 0) != (want == 0) {
			t.Errorf("%s: %d pod specs changed, want %d; warnings %v", paths, got, want, set.Warnings)
		}
	}
	if set := f.render(on("podSpecPaths: [spec.head.template.spec, spec.gruops.template.spec]")); len(set.Warnings) != 1 {
		t.Errorf("one misspelt path of two gives %v", set.Warnings)
	}
	if set := f.render(overlay(ray, workloadPolicy("p", "{podSpecPaths: [spec], nodeSelector: {a: b}}"))); strings.Contains(set.Objects[0].JSON(), "nodeSelector") {
		t.Error("a policy without a kind wrote outside a pod spec")
	}
	f.wantError(on(""), "say where it is with spec.podSpecPaths")
	scaled := on("podSpecPaths: [spec], replicas: 7")
	f.wantError(scaled, "needs a ReviseReplica rule")
	scaled["o/x.yaml"] += `
---
{apiVersion: config.karmada.io/v1alpha1, kind: ResourceInterpreterCustomization, metadata: {name: r}, spec: {target: {apiVersion: ray.io/v1, kind: RayCluster},
  customizations: {replicaRevision: {luaScript: "function ReviseReplica(o, n) o.spec.groups[1].size = n; return o end"}}}}`
	groups := object.Maps(f.find(f.render(scaled), "RayCluster"), "spec", "groups")
	f.want(groups[0], "", `{"size":7,"template":{"spec":{}}}`)
}

func TestBadPolicyNamesItsFileAndLine(t *testing.T) {
	f := newFixture(t)
	for spec, want := range map[string]string{
		"tolerations:\n    add:\n    - key: a\n      operator: exists":        `o/x.yaml:8: WorkloadPolicy/p: spec.tolerations.add[0].operator: must be Equal or Exists, not "exists"`,
		"tolerations:\n    replace:\n    - {key: a}\n    - {effect: NoRun}":   "o/x.yaml:8: WorkloadPolicy/p: spec.tolerations.replace[1].effect",
		"tolerations: {add: [{key: a, operator: Exists, value: b}]}":          "must be empty with operator Exists",
		"tolerations: {add: [{effect: NoSchedule}]}":                          "has no key",
		"tolerations: {remove: [{}]}":                                         "gives no field to match",
		"hostAliases:\n  - hostnames: [a]\n    ip: 192.0.2.300":               `o/x.yaml:7: WorkloadPolicy/p: spec.hostAliases[0].ip: "192.0.2.300" is not an IP address`,
		"hostAliases:\n  - ip: 192.0.2.1\n    hostnames:\n    - a\n    - b_c": "o/x.yaml:9: WorkloadPolicy/p: spec.hostAliases[0].hostnames[1]",
		"order: 1\n  toleration: {}":                                          `o/x.yaml:6: WorkloadPolicy/p: spec.toleration: unknown field`,
		"target: {name: '('}":                                                 "regular expressions",
		"podSpecPaths: [/spec/template]":                                      "is not a path",
	} {
		f.wantError(overlay(workloadPolicy("p", "\n  "+spec)), want)
	}
	patched := overlay(workloadPolicy("p", "{tolerations: {add: [{key: a, effect: NoSchedule}]}}"))
	patched["o/kustomization.yaml"] += "namePrefix: eu-\npatches: [{path: patch.yaml}]"
	patched["o/patch.yaml"] = workloadPolicy("p", "\n  tolerations: {add: [{key: a, effect: Never}]}")
	f.wantError(patched, "o/patch.yaml:5: WorkloadPolicy/eu-p")
}
