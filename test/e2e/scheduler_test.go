package e2e

import (
	"crypto/rand"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/test/lab"
)

func TestTolerationsDecideWhereTheRealSchedulerBindsPods(t *testing.T) {
	t.Parallel()
	lab.Need(t, "kube-scheduler")
	b := sharedBench(t)
	server := must(b.lab.StartClusters("scheduling-" + rand.Text()))(t)[0]
	t.Cleanup(server.Stop)
	scheduler := must(b.lab.Run(server.Name+"-scheduler", "kube-scheduler", "--kubeconfig", server.Kubeconfig, "--leader-elect=false", "--secure-port=0"))(t)
	t.Cleanup(scheduler.Stop)
	w := newWorldOn(t, server)
	w.apply("test", "{apiVersion: v1, kind: Node, metadata: {name: cloud}, spec: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}}")
	w.patch("test", "Node/cloud", `{status: {capacity: {cpu: "4", memory: 8Gi, pods: "10"}, allocatable: {cpu: "4", memory: 8Gi, pods: "10"}}}`, "status")

	// nodeFor makes a pod from the live template, as a controller would, and waits for the scheduler's verdict.
	nodeFor := func(workload, pod string) string {
		spec := object.PodSpec(w.get(workload).Object)
		w.apply("controller", string(must(yaml.Marshal(object.Fields{"apiVersion": "v1", "kind": "Pod", "metadata": object.Fields{"name": pod}, "spec": spec}))(t)))
		eventually(t, pod+" is judged", func() bool {
			return w.field("Pod/"+pod, ".spec.nodeName") != "" || strings.Contains(w.field("Pod/"+pod, ".status.conditions[*].message"), "untolerated taint")
		})
		return w.field("Pod/"+pod, ".spec.nodeName")
	}
	controller := deployment("controller", "c:1", "", "")
	etcd := strings.Replace(deployment("etcd", "etcd:3", "", "tolerations: [{operator: Exists}],"), "Deployment", "StatefulSet", 1)
	w.push(controller, etcd)
	w.sync(0)
	wantEqual(t, "the controller's node", nodeFor("Deployment/controller", "controller-before"), "")
	wantEqual(t, "etcd's node", nodeFor("StatefulSet/etcd", "etcd-before"), "cloud")

	w.push(controller, etcd,
		policy("controller", "target: {name: controller}, tolerations: {add: [{key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}]}"),
		policy("etcd", "target: {kind: StatefulSet, name: etcd}, tolerations: {replace: [{key: dedicated, value: etcd, effect: NoSchedule}]}"))
	w.sync(0)
	wantEqual(t, "the controller's node", nodeFor("Deployment/controller", "controller-after"), "cloud")
	wantEqual(t, "etcd's node", nodeFor("StatefulSet/etcd", "etcd-after"), "")
}
