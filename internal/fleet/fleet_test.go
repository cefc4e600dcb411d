package fleet

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

type files = map[string]string

const (
	fleetHeader   = "apiVersion: fleetloop.dev/v1alpha1\nkind: Fleet\n"
	clusterHeader = "apiVersion: fleetloop.dev/v1alpha1\nkind: Cluster\n"
)

func load(extra files) (*Fleet, error) {
	tree := fstest.MapFS{"clusters/a/kustomization.yaml": {}, "clusters/ok/Kustomization": {}, "profile/kustomization.yaml": {}}
	for name, content := range extra {
		tree[name] = &fstest.MapFile{Data: []byte(content)}
	}
	return Load(tree, ".")
}

func TestPlainKustomizeRepoIsAFleet(t *testing.T) {
	f, err := load(files{"clusters/_shared/x": "", "clusters/.hidden/x": "", "clusters/README.md": "", "clusters/a/clusters.yaml": "kind: Cluster"})
	if err != nil || len(f.Clusters) != 2 || f.Name != "fleet" || f.StatusNamespace != "fleetloop-system" {
		t.Fatalf("got %+v, %v", f, err)
	}
	want := &Cluster{
		Name: "a", File: "clusters/a", Overlay: "clusters/a", Drift: "repair", Connection: Connection{Context: "a"},
		Budget: Budget{MaxObjects: 10, MaxPercent: 25, Protect: []string{"Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"}},
	}
	if diff := cmp.Diff(want, f.Cluster("a")); diff != "" {
		t.Error(diff)
	}
}

func TestDefaultsMergeInOrderBeneathTheCluster(t *testing.T) {
	f, err := load(files{
		"fleet.yml": fleetHeader + `spec:
  prune: {protect: [], approve: [{token: 1234e567, until: 2027-03-01, selector: {matchLabels: {env: prod}}}]}
  clusterDefaults:
  - spec: {overlay: ../../profile, suspend: true, vars: {A: all, B: all, C: all}, connection: {inCluster: true, proxyURL: "http://gw:1", proxyHeader: {X: all}}}
  - {selector: {matchLabels: {env: prod}}, spec: {drift: report, vars: {B: prod, C: prod}}}
  - {selector: {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}, spec: {vars: {A: never}}}`,
		"clusters/b/cluster.yml": clusterHeader + "metadata: {name: b, labels: {env: prod}}\nspec: {suspend: false, vars: {C: 0042}, connection: {context: other, proxyHeader: {Y: own}}}",
	})
	if err != nil {
		t.Fatal(err)
	}
	want := &Cluster{
		Name: "b", File: "clusters/b/cluster.yml", Labels: files{"env": "prod"}, Overlay: "profile", Drift: "report",
		Vars:       files{"A": "all", "B": "prod", "C": "0042"},
		Connection: Connection{Context: "other", ProxyURL: "http://gw:1", ProxyHeader: files{"X": "all", "Y": "own"}},
		Budget:     Budget{MaxObjects: 10, MaxPercent: 25, Protect: []string{}, Approvals: []Approval{{"1234e567", time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)}}},
	}
	if diff := cmp.Diff(want, f.Cluster("b")); diff != "" {
		t.Error(diff)
	}
	if a := f.Cluster("a"); a.Overlay != "clusters/a" || !a.Suspend || !a.Connection.InCluster || a.Budget.Approvals != nil {
		t.Errorf("got %+v", a)
	}
}

func TestBadClusterNamesItsFaultAndSpoilsNoOther(t *testing.T) {
	spec := func(text string) files { return files{"clusters/a/cluster.yaml": clusterHeader + "spec:\n  " + text} }
	for want, extra := range map[string]files{
		`cluster.yaml:3: metadata.lables: unknown field`: {"clusters/a/cluster.yaml": clusterHeader + "metadata: {lables: {}}"},
		`is "b", but the directory is "a"`:               {"clusters/a/cluster.yaml": clusterHeader + "metadata: {name: b}"},
		"rename it to cluster.yaml":                      {"clusters/a/Cluster.YAML": clusterHeader},
		"clusters.yaml: the file is not read":            {"clusters/a/clusters.yaml": clusterHeader},
		"exists too":                                     {"clusters/a/cluster.yaml": clusterHeader, "clusters/a/cluster.yml": clusterHeader},
		"cluster.yaml:4: a second document":              {"clusters/a/cluster.yaml": clusterHeader + "---\n" + clusterHeader},
		"give it another name":                           {"clusters/a/cluster.yaml": "apiVersion: postgresql.cnpg.io/v1\nkind: Cluster"},
		"cluster.yaml:4: spec.overlay is set and":        spec("overlay: ../../profile"),
		"spec.drift: must be repair, report or ignore":   spec("drift: off"),
		"spec.revision: this version does not support":   spec("revision: v1"),
		"spec.vars.1A: a name has":                       spec("vars: {1A: x}"),
		"is not a proxy's address":                       spec("connection: {proxyURL: 'gw:3128'}"),
		"proxyURL: holds credentials":                    spec("connection: {proxyURL: 'http://me:hunter2@gw'}"),
		"Proxy-Authorization: is a credential":           spec("connection: {proxyHeader: {Proxy-Authorization: Basic hunter2}}"),
		"is not a valid HTTP header":                     spec(`connection: {proxyHeader: {X: "a\r\nHost: b"}}`),
		"context is set too":                             spec("connection: {context: a, inCluster: true}"),
	} {
		f, err := load(extra)
		if err != nil || f.Cluster("ok").Err != nil {
			t.Fatalf("%s: %v", want, err)
		}
		if got := fmt.Sprint(errors.Join(f.Cluster("a").Err, f.Cluster("a").OverlayErr)); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestBadFleetFile(t *testing.T) {
	for text, want := range map[string]string{
		"metadata: {name: My Fleet}":                     "fleet.yaml:3: metadata.name",
		"spec: {waves: []}":                              "does not support waves",
		"spec: {resync: TZ=0}":                           "it has no times",
		"spec: {resync: \"TZ=UTC\\t\"}":                  "it has no times",
		"spec: {resync: 0 7-24 * * *}":                   "above maximum",
		"spec: {resync: 0 0 30 2 *}":                     "never fires",
		"spec: {resync: '@every 0s'}":                    "under a second",
		"spec: {prune: {maxPercent: 101}}":               "from 0 to 100",
		"spec: {prune: {protect: [namespaces]}}":         "is not a kind",
		"spec: {prune: {approve: [{token: 3f9a12c4}]}}":  "an approval must expire",
		"spec: {clusterDefaults: [{spec: {drift: no}}]}": "spec.clusterDefaults[0].spec.drift",
	} {
		if _, err := load(files{"fleet.yaml": fleetHeader + text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestResyncsAreSpreadAndOnePeriodApart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		resync, err := ParseResync(rapid.SampledFrom([]string{"@every 1h", "17 * * * *", "@hourly", "CRON_TZ=Asia/Kolkata 0 * * * *"}).Draw(t, "schedule"))
		if err != nil {
			t.Fatal(err)
		}
		last := time.Unix(rapid.Int64Range(1.7e9, 2e9).Draw(t, "last"), 0)
		var quarters [4]int
		for i := range 100 {
			name := fmt.Sprint("cluster-", i)
			first := resync.Next(name, last)
			second := resync.Next(name, first.Truncate(time.Second))
			if gap := first.Sub(last); gap <= 30*time.Minute || gap > 90*time.Minute || second.Sub(first) != time.Hour {
				t.Fatalf("%s: after %s come %s and %s", name, last, first, second)
			}
			quarters[first.Minute()/15]++
		}
		if min(quarters[0], quarters[1], quarters[2], quarters[3]) < 10 {
			t.Fatalf("the checks bunch up: %v", quarters)
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add("spec: {resync: 'CRON_TZ=Europe/Berlin 0 2 * * *', clusterDefaults: [{selector: {}, spec: {overlay: ../b}}]}", "spec: {connection: {proxyURL: 'socks5h://[::1]:1'}}")
	f.Fuzz(func(t *testing.T, fleetText, clusterText string) {
		loaded, err := load(files{"fleet.yaml": fleetHeader + fleetText, "clusters/a/cluster.yaml": clusterHeader + clusterText})
		if now := time.Unix(1.8e9, 0); err == nil && (loaded.Cluster("ok") == nil || !loaded.Resync.Next("a", now).After(now)) {
			t.Errorf("got %+v", loaded)
		}
	})
}
