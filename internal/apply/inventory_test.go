package apply

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/status"
	"github.com/fleetloop/fleetloop/test/lab"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestFormatOneInventoryReadsWhole(t *testing.T) {
	const stored = `{"sequence":7,"objects":[{"group":"batch","kind":"Job","namespace":"n","name":"system:a","pending":true,"revision":"r","seal":"s","trace":"t",` +
		`"changedAt":6,"generated":true,"finished":"Healthy","leftAt":7,"of":40,"token":"3f9a12c4","kept":true}]}`
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	must(writer.Write([]byte(stored)))(t)
	must(0, writer.Close())(t)
	got := must(decodeInventory(packed.Bytes()))(t)
	want := map[object.ID]entry{{Group: "batch", Kind: "Job", Namespace: "n", Name: "system:a"}: {
		Pending: true, Revision: "r", Seal: "s", Trace: "t", ChangedAt: 6, Generated: true, Finished: "Healthy", LeftAt: 7, Of: 40, Token: "3f9a12c4", Kept: true,
	}}
	if diff := cmp.Diff(want, got.entries); diff != "" || got.sequence != 7 {
		t.Error(diff, got.sequence)
	}
	if _, err := decodeInventory(packed.Bytes()[:packed.Len()-1]); err == nil {
		t.Error("an inventory that was cut short was taken for whole")
	}
}

func TestLargeInventoryIsSplitAndItsOldPartsGo(t *testing.T) {
	lab.Need(t, "kube-apiserver")
	lab.Need(t, "etcd")
	l := must(lab.Start())(t)
	defer l.Stop()
	server := must(l.StartClusters("a"))(t)[0]
	settings := must(must(connect.LoadKubeconfig(server.Kubeconfig))(t).Resolve(fleet.Connection{Context: "a", ProxyURL: fleet.Direct}, ""))(t)
	open := func() *Cluster {
		c := NewCluster(must(connect.New(settings))(t), fleet.Settings{Name: "f", StatusNamespace: "status"}, func() {})
		t.Cleanup(c.Disconnect)
		must(c.Record(t.Context()))(t)
		return c
	}
	writer := open()
	for _, c := range []struct{ objects, configMaps int }{{20_000, 3}, {19_000, 3}, {10, 1}} {
		writer.store.inventory = newInventory()
		for range c.objects {
			// Random names do not compress.
			writer.store.inventory.set(object.ID{Kind: "ConfigMap", Name: strings.ToLower(rand.Text() + rand.Text())}, entry{Seal: rand.Text()[:16]})
		}
		must(0, writer.Save(t.Context(), status.Record{Phase: status.Ready}))(t)
		read, stored := open().store.inventory.entries, must(writer.store.metadata().List(t.Context(), metav1.ListOptions{}))(t)
		if !maps.Equal(read, writer.store.inventory.entries) || len(stored.Items) != c.configMaps {
			t.Errorf("%d objects: read %d from %d ConfigMaps", c.objects, len(read), len(stored.Items))
		}
	}
}
