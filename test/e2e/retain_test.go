package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"
)

const keepPaused = `function Retain(desired, observed)
  desired.spec.paused = observed.spec.paused
  return desired
end`

func TestRetainKeepsAFieldOnApplyAndOnDrift(t *testing.T) {
	w := newWorld(t)
	keep := rule("apps/v1", "Deployment", "retention", keepPaused)
	web := func(image string) string { return deployment("web", image, "paused: false,", "affinity: {},") }
	w.runUntilApplied(w.push(probe(), keep, web("web:1")))
	wantEqual(t, "the objects counted", w.status("objects"), "1/2 healthy")

	w.kubectl("rollout", "pause", "deploy/web")
	paused := w.field("Deployment/web", version)
	w.settle()
	w.settle()
	w.want("Deployment/web", version, paused)

	w.kubectl("set", "image", "deploy/web", "main=evil")
	w.await("Deployment/web", image, "web:1")
	w.want("Deployment/web", ".spec.paused", "true")

	w.awaitStatus("applied-revision", w.push(probe(), keep, web("web:2")))
	w.want("Deployment/web", image, "web:2")
	w.want("Deployment/web", ".spec.paused", "true")
	w.want("Deployment/web", ".spec.template.spec.affinity", "{}")

	w.push(probe(), web("web:2"))
	w.await("Deployment/web", ".spec.paused", "")
}

func TestRetainedValueThatChangesDuringTheApplyIsReadAgain(t *testing.T) {
	w := newWorld(t)
	keep := rule("apps/v1", "Deployment", "retention", "function Retain(d, o) d.spec.replicas = o.spec.replicas; return d end")
	w.push(keep, deployment("web", "web:1", "replicas: 2,", ""))
	w.sync(0)
	scaleUp := sync.OnceFunc(func() { w.patch("autoscaler", "Deployment/web", "{spec: {replicas: 9}}") })
	w.tap.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, "/deployments/web") {
			scaleUp()
		}
		return false
	})
	w.push(keep, deployment("web", "web:2", "replicas: 2,", ""))
	w.sync(0)
	w.want("Deployment/web", image, "web:2")
	w.want("Deployment/web", replicas, "9")
}

func TestRunawayRuleFailsItsOwnObjectOnly(t *testing.T) {
	w := newWorld(t)
	keep := rule("v1", "ConfigMap", "retention", "function Retain(d, o)\n  while o.data.value == 'poison' do end\n  return d\nend")
	w.runUntilApplied(w.push(keep, probe(), configMap("a", "1")))
	w.patch("someone", "ConfigMap/a", "{data: {value: poison}}")
	w.awaitStatus("phase", "Failed")
	wantText(t, w.status("message"), "ConfigMap/"+w.name+"/a: Retain of rule configmap-retention-rule", "line 2: stopped at the limit of 1s")
	w.settle()
	w.patch("someone", "ConfigMap/a", "{data: {value: harmless}}")
	w.await("ConfigMap/a", value, "1")
	w.awaitStatus("phase", "Ready")
}

func TestAutoscalersTargetKeepsItsReplicas(t *testing.T) {
	w := newWorld(t)
	all := func(image, dropped string) []string {
		return []string{
			deployment("in-git", image, "replicas: 5,", ""), autoscaler("in-git"), deployment("live-only", image, "replicas: 5,", ""),
			deployment("dropped", image, dropped, ""), deployment("fixed", image, "replicas: 5,", ""),
		}
	}
	w.push(all("web:1", "replicas: 5,")...)
	w.sync(0)
	w.kubectlWith("---\n"+autoscaler("live-only"), "create", "-f", "-")
	for _, name := range []string{"in-git", "live-only", "fixed"} {
		w.patch("kube-controller-manager", "Deployment/"+name, "{spec: {replicas: 8}}", "scale")
	}
	wantText(t, w.sync(0), "1 repaired")

	w.push(append(all("web:2", ""), autoscaler("dropped"))...)
	w.sync(0)
	for name, count := range map[string]string{"in-git": "8", "live-only": "8", "dropped": "5", "fixed": "5"} {
		w.want("Deployment/"+name, replicas, count)
		w.want("Deployment/"+name, image, "web:2")
	}
	w.push(all("web:2", "replicas: 3,")...)
	w.sync(0)
	w.want("Deployment/dropped", replicas, "3")
}

func TestWhatKubernetesFillsInIsNotFoughtOver(t *testing.T) {
	w := newWorld(t)
	all := func(label string) (manifests []string) {
		for _, manifest := range []string{
			`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NS}, webhooks: [
  {name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1", caBundle: Cg==}}]}`,
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: NS}}]}, rules: []}`,
			`{apiVersion: v1, kind: Secret, metadata: {name: tls}, type: kubernetes.io/tls, data: {tls.crt: "", tls.key: ""}}`,
			strings.Replace(claim, "spec: {", `spec: {volumeName: "", `, 1),
		} {
			manifests = append(manifests, annotated(manifest, "release: "+label))
		}
		return manifests
	}
	w.push(all("one")...)
	w.sync(0)
	w.kubectl("patch", "validatingwebhookconfiguration", w.name, "--type=json", "-p", `[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"aW5qZWN0ZWQ="}]`)
	w.apply("clusterrole-aggregation-controller", `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`)
	w.patch("kube-controller-manager", "PersistentVolumeClaim/data", "{spec: {volumeName: pv-1}}")
	w.patch("certificate-controller", "Secret/tls", "{data: {tls.crt: Y3J0, tls.key: a2V5}}")
	w.tap.Reset()
	w.sync(0)
	w.wantNoObjectWrites()

	w.push(all("two")...)
	wantText(t, w.sync(0), "4 updated")
	w.want("Secret/tls", ".data", `{"tls.crt":"Y3J0","tls.key":"a2V5"}`)
	w.want("ValidatingWebhookConfiguration/NS", ".webhooks[0].clientConfig.caBundle", "aW5qZWN0ZWQ=")
	w.want("ClusterRole/NS", ".rules[0].resources[0]", "pods")
	w.want("PersistentVolumeClaim/data", ".spec.volumeName", "pv-1")
}
