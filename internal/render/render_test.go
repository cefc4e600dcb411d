package render

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/fleetloop/fleetloop/internal/build"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/source"
	"github.com/fleetloop/fleetloop/test/lab"
)

func TestMain(m *testing.M) {
	ExitIfSandbox()
	m.Run()
}

type files = map[string]string

// A fixture renders the overlay o/ for the cluster "edge".
type fixture struct {
	*testing.T
	renderer *Renderer
	vars     map[string]string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, renderer: New(build.NewBuilder(build.DefaultLimits()))}
	t.Cleanup(f.renderer.Close)
	return f
}

func overlay(manifests ...string) files {
	return files{"o/kustomization.yaml": "resources: [x.yaml]\n", "o/x.yaml": strings.Join(manifests, "\n---\n")}
}

func (f *fixture) try(repo files) (*Set, error) {
	f.Helper()
	dir := f.TempDir()
	if err := lab.WriteFiles(dir, repo); err != nil {
		f.Fatal(err)
	}
	tree, _, err := source.Dir(dir)
	if err != nil {
		f.Fatal(err)
	}
	return f.renderer.Render(f.Context(), build.NewTree(tree), &fleet.Cluster{Name: "edge", File: "cluster.yaml", Overlay: "o", Vars: f.vars})
}

func (f *fixture) render(repo files) *Set {
	f.Helper()
	set, err := f.try(repo)
	if err != nil {
		f.Fatal(err)
	}
	return set
}

func (f *fixture) wantError(repo files, want string) {
	f.Helper()
	if _, err := f.try(repo); err == nil || !strings.Contains(err.Error(), want) {
		f.Errorf("got %v\nwant %s", err, want)
	}
}

// find takes the start of Kind/name.
func (f *fixture) find(set *Set, ref string) object.Fields {
	f.Helper()
	for _, o := range set.Objects {
		if strings.HasPrefix(o.ID.String(), ref) {
			return o.Fields()
		}
	}
	f.Fatalf("there is no %s", ref)
	return nil
}

func (f *fixture) want(fields object.Fields, path, want string) {
	f.Helper()
	if got, _ := json.Marshal(object.Get(fields, strings.Fields(path)...)); string(got) != want {
		f.Errorf("%s is %s\nwant %s", path, got, want)
	}
}

func deployment(name, pod string) string {
	return fmt.Sprintf("{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {template: {spec: {%s}}}}", name, pod)
}

func TestOurAnnotationsStayOutOfTemplatesAndNearMissesAreRefused(t *testing.T) {
	f := newFixture(t)
	repo := overlay(deployment("web", "containers: []"))
	repo["o/kustomization.yaml"] += "commonAnnotations: {fleetloop.dev/prune: disabled}"
	web := f.find(f.render(repo), "Deployment")
	f.want(web, "metadata annotations", `{"fleetloop.dev/prune":"disabled"}`)
	f.want(web, "spec template", `{"spec":{"containers":[]}}`)

	for annotation, want := range map[string]string{
		"fleetloop.dev/prune: disable": `must be disabled or enabled, not "disable"`, "fleetloop.dev/purne: disabled": "is unknown",
		"fleetloop.dev/order: first": "must be a whole number", "fleetloop.dev/hold: please": "goes on the live object",
	} {
		f.wantError(overlay("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {"+annotation+"}}}"), want)
	}
}

func TestRulesAreTakenOutUnlessAskedFor(t *testing.T) {
	f := newFixture(t)
	rule := func(metadata, script string) string {
		return "apiVersion: config.karmada.io/v1alpha1\nkind: ResourceInterpreterCustomization\nmetadata: {" + metadata + "}\nspec:\n" +
			"  target: {apiVersion: apps/v1, kind: Deployment}\n  customizations:\n    retention:\n      luaScript: " + script
	}
	const retain = "function Retain(d) return d end"
	set := f.render(overlay(rule("name: a, namespace: one", retain), rule("name: a, namespace: two", retain), rule(`name: b, annotations: {fleetloop.dev/apply: "true"}`, retain)))
	if len(set.Objects) != 1 || set.Objects[0].ID.Name != "b" || len(set.Warnings) > 0 {
		t.Errorf("got %v, %v", set.Objects, set.Warnings)
	}
	f.wantError(overlay(rule("name: a", "function Retain(d) return d")), "o/x.yaml:8: ResourceInterpreterCustomization/a: spec.customizations.retention.luaScript: line 1: syntax error")
	f.wantError(overlay(rule("name: a", "function retain(d) return d end")), "defines no global function Retain")
	f.wantError(overlay(strings.Replace(rule("name: a", retain), "retention", "retension", 1)), `o/x.yaml:7: ResourceInterpreterCustomization/a: spec.customizations.retension: unknown field`)
	f.wantError(overlay("{apiVersion: fleetloop.dev/v1alpha1, kind: WorkloadPolcy, metadata: {name: a}}"), "there is no such kind")
	f.wantError(overlay("{apiVersion: fleetloop.dev/v1, kind: WorkloadPolicy, metadata: {name: a}}"), "must be fleetloop.dev/v1alpha1")
}

func TestCiphertextIsRefusedEvenInsideAComponent(t *testing.T) {
	newFixture(t).wantError(files{
		"o/kustomization.yaml": "components: [../c]",
		"c/kustomization.yaml": "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, secretGenerator: [{name: s, envs: [s.env]}]}",
		"c/s.env":              "password=ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]",
	}, "encrypted with SOPS")
}
