package build

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/sandbox"
	"github.com/fleetloop/fleetloop/internal/source"
	"github.com/fleetloop/fleetloop/test/lab"
)

func TestMain(m *testing.M) {
	if _, ok := sandbox.Child(os.Args[1:]); ok {
		os.Exit(sandbox.Serve(Kustomize))
	}
	m.Run()
}

type files = map[string]string

func newBuilder(t *testing.T) *Builder {
	builder := NewBuilder(DefaultLimits())
	t.Cleanup(builder.Close)
	return builder
}

func write(t *testing.T, layers ...files) string {
	t.Helper()
	dir := t.TempDir()
	for _, layer := range layers {
		if err := lab.WriteFiles(dir, layer); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func treeOf(t *testing.T, dir string) *Tree {
	t.Helper()
	files, _, err := source.Dir(dir)
	if err != nil {
		t.Fatal(err)
	}
	return NewTree(files)
}

// printed prints a build as the kustomize command would, or its error.
func printed(t *testing.T, builder *Builder, dir, overlay string) string {
	t.Helper()
	result, err := builder.Build(t.Context(), treeOf(t, dir), overlay)
	if err != nil {
		return "error: " + err.Error()
	}
	var documents [][]byte
	for _, o := range result.Objects {
		text, err := yaml.JSONToYAML([]byte(o.JSON()))
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, text)
	}
	return string(bytes.Join(documents, []byte("---\n")))
}

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\ndata:\n  key: value\n"
}

func TestObjectsEqualThoseOfKustomizeBuild(t *testing.T) {
	kustomize, builder := lab.Need(t, "kustomize"), newBuilder(t)
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	// One child builds them all, the plain ones both before and after the one with its own schema.
	for _, overlay := range []string{"base", "patched", "schema", "legacy", "copied-annotations", "own-origins", "schema-child", "fifo", "empty-lists"} {
		want, err := exec.Command(kustomize, "build", filepath.Join(dir, overlay)).Output()
		if err != nil || len(want) == 0 {
			t.Fatalf("kustomize build %s: %v", overlay, err)
		}
		if diff := cmp.Diff(string(want), printed(t, builder, dir, overlay)); diff != "" {
			t.Errorf("%s: %s", overlay, diff)
		}
	}
}

func TestCacheFollowsWhatTheBuildRead(t *testing.T) {
	builder := newBuilder(t)
	repo := files{
		"a/kustomization.yaml": "resources: [../base]", "b/kustomization.yaml": "resources: [own.yaml]", "b/own.yaml": configMap("b"),
		"base/kustomization.yaml": "resources: [x.yaml]", "base/x.yaml": configMap("x"),
	}
	var inUse []*Result
	for _, c := range []struct {
		change files
		builds int64
	}{
		{nil, 2},
		{files{"README.md": "text", "base/unlisted.yaml": configMap("unlisted")}, 0},
		{files{"base/x.yaml": configMap("z")}, 1},
		{files{"b/kustomization.yml": "resources: []"}, 1},
		{nil, 0},
	} {
		tree, before := treeOf(t, write(t, repo, c.change)), builder.Runs()
		for _, overlay := range []string{"a", "b", "a"} {
			result, _ := builder.Build(t.Context(), tree, overlay)
			inUse = append(inUse, result)
		}
		if got := builder.Runs() - before; got != c.builds {
			t.Errorf("%v: %d builds, want %d", c.change, got, c.builds)
		}
		runtime.GC()
	}
	if inUse[0] != inUse[3] || inUse[6].Objects[0].ID.Name != "z" || inUse[6].Objects[0].Origin != "base/x.yaml" || inUse[10] != nil {
		t.Errorf("the cache gave a wrong result: %v", inUse)
	}
}

func TestFilesAsPeopleSaveThemBuildTheSame(t *testing.T) {
	builder := newBuilder(t)
	two := configMap("a") + "---\n" + configMap("b")
	const list = "resources:\n- x.yaml\n"
	item := func(name string) string {
		return `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"` + name + `"},"data":{"key":"value"}}`
	}
	want := printed(t, builder, write(t, files{"o/kustomization.yaml": list, "o/x.yaml": two}), "o")
	if strings.Count(want, "kind: ConfigMap") != 2 {
		t.Fatal(want)
	}
	linked := write(t, files{"o/kustomization.yaml": "resources: [link]", "common/kustomization.yaml": list, "elsewhere/real.yaml": two})
	if os.Symlink("../common", filepath.Join(linked, "o/link")) != nil || os.Symlink("../elsewhere/real.yaml", filepath.Join(linked, "common/x.yaml")) != nil {
		t.Fatal("cannot make links")
	}
	dirs := map[string]string{"symbolic links": linked}
	for name, variant := range map[string]files{
		"CRLF":      {"o/kustomization.yaml": strings.ReplaceAll(list, "\n", "\r\n"), "o/x.yaml": strings.ReplaceAll(two, "\n", "\r\n")},
		"BOM":       {"o/kustomization.yaml": "\ufeff" + list, "o/x.yaml": "\ufeff" + two},
		"stray ---": {"o/kustomization.yaml": "---\n" + list + "---\n", "o/x.yaml": "# top\n---\n---\n" + strings.Replace(two, "---\n", "--- # next\n\n# none\n---\n", 1) + "---"},
		"anchors":   {"o/kustomization.yaml": list, "o/x.yaml": strings.ReplaceAll(two, "  key: value", "  <<: &shared {key: value}")},
		"names":     {"o/kustomization.yml": "resources: [my café+1.yml]", "o/my café+1.yml": two},
		"JSON List": {"o/Kustomization": `{"resources": ["x.json"]}`, "o/x.json": "{\n\t\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [" + item("a") + "," + item("b") + "]}"},
	} {
		dirs[name] = write(t, variant)
	}
	for name, dir := range dirs {
		if got := printed(t, builder, dir, "o"); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestBadInputNamesTheFileAndTheCause(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a build made a request") }))
	defer server.Close()
	builder := newBuilder(t)
	k := func(text string) files { return files{"base/kustomization.yaml": text} }
	x := func(text string) files { return files{"base/x.yaml": text} }
	doubling := k("resources: [../d0]")
	for i := range 30 {
		doubling[fmt.Sprintf("d%d/kustomization.yaml", i)] = fmt.Sprintf("resources: [../d%d, ../d%[1]d/.]", i+1)
	}
	doubling["d30/kustomization.yaml"] = "resources: []"
	const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"
	for want, change := range map[string]files{
		"base/kustomization.yaml:3: resources[1]: y.yaml does not exist": k("resources:\n- x.yaml\n- y.yaml"),
		`base/kustomization.yaml:2: unknown field "resourcs"`:            k("namespace: a\nresourcs: []"),
		`base/kustomization.yaml:2: duplicate key "resources"`:           k("resources: [x.yaml]\nresources: []"),
		"base/kustomization.yaml:3: a second document":                   k("namespace: a\n---\nresources: [x.yaml]"),
		"base/kustomization.yaml: the kustomization is empty":            k("# nothing"),
		"base: the directory has no kustomization.yaml":                  k(lab.Removed),
		"leads outside the repository":                                   k("resources: [../../elsewhere]"),
		"o/kustomization.yaml is outside base":                           k("resources: [../o/kustomization.yaml]"),
		"does not fetch remote bases":                                    k("resources: ['" + server.URL + "/x.yaml']"),
		"builds have no network":                                         k("transformers: ['{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: \"" + server.URL + "\"}']"),
		"does not support Helm charts":                                   k("helmCharts: [{name: x}]"),
		"external plugins disabled":                                      k("generators: ['{apiVersion: a.b/v1, kind: Run, metadata: {name: p}}']"),
		"cycle detected":                                                 k("resources: [../o]"),
		"base/kustomization.yaml: no resource matches strategic merge":   k("patches: [{patch: '{apiVersion: v1, kind: ConfigMap, metadata: {name: y}}'}]"),
		"kustomize crashed":                                              {"base/kustomization.yaml": "namePrefix: p-\nresources: [x.yaml]", "base/x.yaml": configMap("a,b")},
		"the limit for one cluster":                                      doubling,
		"base/x.yaml: the file is UTF-16":                                x("\xff\xfea\x00:\x00"),
		"base/x.yaml:1: a line ends in a bare carriage return":           x(strings.ReplaceAll(configMap("a")+"---\n"+configMap("b"), "\n", "\r")),
		`base/x.yaml:7: duplicate key "apiVersion"`:                      x(configMap("a") + configMap("b")),
		"base/x.yaml: is a Git LFS pointer":                              x("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize: 1\n"),
		"base/x.yaml:5: metadata.labels is a list":                       x(configMap("a\n  labels:\n  - app: web")),
		"base/x.yaml: ConfigMap/a: metadata.labels must be":              x(configMap("a\n  labels: web")),
		"base/kustomization.yaml: 'x.yaml': may not add resource":        x(configMap("a") + "---\n" + configMap("a")),
		"base/x.yaml:1: the document has no kind":                        x("replicas: 3"),
		`base/x.yaml: ConfigMap/a: the key 8080 is not a string`:         x(configMap("a") + "  8080: web\n"),
		"base/x.yaml: ConfigMap/a: apiVersion is missing":                x("kind: ConfigMap\nmetadata: {name: a}"),
		"base/x.yaml:7: the anchor \"a\" contains itself":                x(configMap("a") + "extra: &a [*a]"),
		"invalid literal source":                                         k("secretGenerator: [{name: s, literals: [a=hunter2, hunter2-again]}]"),
		"patchesStrategicMerge[0]: the patch:3: invalid YAML":            k(fmt.Sprintf("patchesStrategicMerge: [%q]", secret+"stringData: {a: hunter2")),
		"unable to parse SM or JSON patch":                               k("patches: [{patch: '{kind: Secret, stringData: {a: hunter2}}'}]"),
	} {
		repo := files{"o/kustomization.yaml": "resources: [../base]", "base/kustomization.yaml": "resources: [x.yaml]", "base/x.yaml": configMap("x")}
		if got := printed(t, builder, write(t, repo, change), "o"); !strings.HasPrefix(got, "error: ") || !strings.Contains(got, want) || strings.Contains(got, "hunter2") || strings.Contains(got, mountPoint) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestBuildPastItsTimeIsStopped(t *testing.T) {
	builder := NewBuilder(sandbox.Limits{Time: time.Millisecond, Memory: 1 << 30})
	defer builder.Close()
	dir := write(t, files{"o/kustomization.yaml": "resources: [x.yaml]", "o/x.yaml": strings.Repeat(configMap("a")+"---\n", 20_000)})
	if got := printed(t, builder, dir, "o"); got != "error: o: build: stopped at the limit of 1ms" {
		t.Errorf("got %s", got)
	}
}
