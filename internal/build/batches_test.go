package build

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func drawManifests(t *rapid.T, prefix string) string {
	var text string
	for i := range rapid.IntRange(0, 7).Draw(t, "objects") {
		name := fmt.Sprint(prefix, i)
		if rapid.IntRange(0, 40).Draw(t, "clash") == 0 {
			name = "a0"
		}
		namespace := rapid.SampledFrom([]string{"default", "one"}).Draw(t, "namespace")
		reference := fmt.Sprintf("name: %s%d, namespace: %s", rapid.SampledFrom([]string{"a", "b"}).Draw(t, "file"), rapid.IntRange(0, 2).Draw(t, "to"), namespace)
		manifest := strings.NewReplacer("META", "metadata: {name: "+name+", namespace: "+namespace+"}", "REF", reference).Replace(rapid.SampledFrom([]string{
			"apiVersion: v1\nkind: ConfigMap\nMETA\ndata:\n  text: |+\n    kept\n",
			"{apiVersion: v1, kind: ServiceAccount, META}",
			"{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: ServiceAccount, META}]}",
			"{apiVersion: v1, kind: Service, META, spec: {selector: {a: b}}}",
			"{apiVersion: apps/v1, kind: Deployment, META, spec: {template: {spec: {serviceAccountName: a0, containers: [{name: c, image: web}]}}}}",
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, META, roleRef: {apiGroup: a, kind: Role, name: a0}, subjects: [{kind: ServiceAccount, REF}]}",
			"{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, META, webhooks: [{clientConfig: {service: {REF}}}]}",
			"{apiVersion: v1, kind: Node, META, spec: {configSource: {configMap: {REF}}}}",
			"# nothing",
		}).Draw(t, "manifest"))
		text += manifest + rapid.SampledFrom([]string{"\n---\n", "\r\n--- # next\r\n", "\n---\n---\n"}).Draw(t, "separator")
	}
	return text
}

func TestBatchesGiveTheObjectsOfOneBuild(t *testing.T) {
	fields := rapid.SliceOfDistinct(rapid.SampledFrom([]string{
		"namespace: moved", "labels: [{pairs: {x: z}, includeSelectors: true}]", "commonAnnotations: {x: z}", "images: [{name: web, newTag: '2'}]",
	}), rapid.ID)
	rapid.Check(t, func(r *rapid.T) {
		tree := treeOf(t, write(t, files{
			"o/kustomization.yaml": "resources: [a.yaml, ../base]\n" + strings.Join(fields.Draw(r, "overlay"), "\n"), "o/a.yaml": drawManifests(r, "a"),
			"base/kustomization.yaml": "resources: [b.yaml]\n" + strings.Join(fields.Draw(r, "base"), "\n"), "base/b.yaml": drawManifests(r, "b"),
		}))
		repo := newRepoFS("o", func(path []byte) ([]byte, error) { return tree.lookUp(string(path)).encode(), nil })
		if err := repo.vetDir("o"); err != nil || !repo.separable {
			r.Fatal(err, repo.separable)
		}
		sorted := func(objects []builtObject, err error) []string {
			lines := []string{fmt.Sprint("failed: ", err != nil)}
			for _, o := range objects {
				lines = append(lines, o.Origin+" "+string(o.Content))
			}
			return slices.Sorted(slices.Values(lines))
		}
		if diff := cmp.Diff(sorted(repo.build()), sorted(repo.buildInBatches(rapid.IntRange(1, 3).Draw(r, "size")))); diff != "" {
			r.Fatal(diff)
		}
	})
}

func TestWhatLinksObjectsIsNeverBuiltInBatches(t *testing.T) {
	for _, field := range []string{"namePrefix: p", "patches: [{patch: '[]', target: {kind: A}}]", "configMapGenerator: [{name: a}]", "replicas: [{name: a, count: 1}]", "vars: [{name: A}]"} {
		if k, _, err := parseKustomization("k", []byte(field)); err != nil || isSeparable(*k) {
			t.Errorf("%s: separable, or %v", field, err)
		}
	}
}
