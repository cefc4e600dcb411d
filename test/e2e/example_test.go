package e2e

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetloop/fleetloop/test/lab"
)

func TestExampleFleetGoesFromAPushToThreeClusters(t *testing.T) {
	w := newWorld(t)
	w.write(files{"clusters": lab.Removed, "fleet.yaml": lab.Removed})
	check(t, os.CopyFS(w.repo.Work, os.DirFS("../../fleet-example")))
	edit := func(file, old, replacement string) string {
		text := string(must(os.ReadFile(filepath.Join(w.repo.Work, file)))(t))
		wantText(t, text, old)
		return must(w.repo.Push("edit", files{file: strings.Replace(text, old, replacement, 1)}))(t)
	}
	const edgeServer = "edge" + lab.Domain + ":6443"
	proxy := startProxy(t, lab.ProxyOptions{Scheme: "http", Username: "store", Password: "open-sesame", Routes: files{edgeServer: w.servers[2].Address}})
	edgeContext := w.servers[2].Context("edge-1")
	edgeContext.Cluster.Server = "https://" + edgeServer
	w.setKubeconfig(w.servers[0].Context("cloud-1"), w.servers[1].Context("staging"), edgeContext)
	w.setSecrets(files{"proxies/store-gateway/username": "store\n", "proxies/store-gateway/password": "open-sesame\n"})
	first := edit("clusters/edge-1/cluster.yaml", "http://gateway.example.com:3128", proxy.URL)
	git := must(w.repo.ServeHTTP(nil, ""))(t)
	t.Cleanup(git.Close)
	w.url = git.URL

	var sites []*site
	for _, server := range w.servers {
		sites = append(sites, &site{t: t, server: server, name: "shop"})
		go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
			for _, namespace := range []string{"shop", "platform", "kube-system"} {
				_ = server.MarkReady(ctx, namespace) // it tries again
			}
		}, 300*time.Millisecond)
	}
	const status = "ConfigMap/fleetloop-system/fleet"
	loop := w.run()
	for _, s := range sites {
		s.await(status, annotation("healthy-revision"), first)
	}
	cloud, staging, edge := sites[0], sites[1], sites[2]
	cloud.want(status, annotation("objects"), "51/51 healthy")
	cloud.want("Deployment/platform/queue-operator", ".spec.template.spec.tolerations[*].key", "node-role.kubernetes.io/control-plane")
	cloud.want("Deployment/api", replicas, "4")
	staging.want("Deployment/api", replicas, "1")
	staging.want("StatefulSet/etcd", ".spec.template.spec.tolerations", `[{"operator":"Exists"}]`)
	edge.want("StatefulSet/etcd", ".spec.template.spec.tolerations[*].key", "dedicated")
	edge.want("Deployment/web", ".spec.template.spec.hostAliases[0].ip", "192.0.2.10")
	edge.wantPresent("DaemonSet/kube-system/nodehosts-registry")
	const settings = ".spec.template.spec.containers[0].envFrom[0].configMapRef.name"
	oldSettings := "ConfigMap/" + edge.field("Deployment/web", settings)
	edge.want(oldSettings, ".data.STORE", "0042")

	second := edit("fleet.yaml", "LOG_LEVEL: info", "LOG_LEVEL: warn")
	for _, s := range sites {
		s.await(status, annotation("healthy-revision"), second)
		s.await(status, annotation("phase"), "Ready")
	}
	edge.want("ConfigMap/"+edge.field("Deployment/web", settings), ".data.LOG_LEVEL", "warn")
	edge.wantAbsent(oldSettings)
	edge.want("Deployment/web", annotation("revision"), second)
	staging.want("Deployment/web", annotation("revision"), first)

	var records []map[string]string
	check(t, json.Unmarshal([]byte(w.command(0, "status", "-o", "json")), &records))
	wantEqual(t, "the number of records", len(records), 3)
	for i, name := range []string{"cloud-1", "edge-1", "staging"} {
		wantEqual(t, "a record", records[i]["cluster"]+" "+records[i]["phase"]+" "+records[i]["applied-revision"], name+" Ready "+second)
	}
	loop.stop()
	wantText(t, loop.output(), "msg=stopped")
	wantNoText(t, loop.output(), "open-sesame", "level=WARN", "level=ERROR")
}
