package e2e

import (
	"fmt"
	"strings"

	"github.com/fleetloop/fleetloop/test/lab"
)

// Small manifests, in flow style. Each "more" is extra fields for the place that its name gives.

func fleetYAML(moreSpec string) string {
	return "{apiVersion: fleetloop.dev/v1alpha1, kind: Fleet, metadata: {name: NS}, spec: {statusNamespace: NS, " + moreSpec + "}}"
}

func approving(token string) files {
	return files{"fleet.yaml": fleetYAML(`prune: {approve: [{token: ` + token + `, until: "2999-01-01"}]}`)}
}

func clusterYAML(spec string) files {
	return files{"clusters/one/cluster.yaml": "{apiVersion: fleetloop.dev/v1alpha1, kind: Cluster, spec: {" + spec + "}}"}
}

func configMap(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {value: %q}}", name, value)
}

func configMaps(prefix string, n int, value string) (all []string) {
	for i := range n {
		all = append(all, configMap(fmt.Sprint(prefix, i), value))
	}
	return all
}

func deployment(name, image, moreSpec, morePod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {%[3]s selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {%[4]s containers: [{name: main, image: %[2]q}]}}}}`, name, image, moreSpec, morePod)
}

func service(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func job(name, image, moreSpec string) string {
	return fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s template: {spec: {restartPolicy: Never, containers: [{name: main, image: %q}]}}}}", name, moreSpec, image)
}

const claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}"

// annotated adds annotations to the manifest's own metadata.
func annotated(manifest, annotations string) string {
	return strings.Replace(manifest, "metadata: {", "metadata: {annotations: {"+annotations+"}, ", 1)
}

// crd defines Widget, which has a namespace, or Gadget, which has none.
func crd(kind string, versions ...string) string {
	scope := map[string]string{"Widget": "Namespaced", "Gadget": "Cluster"}[kind]
	var served []string
	for i, version := range append([]string{"v1"}, versions...) {
		served = append(served, fmt.Sprintf(`{name: %s, served: true, storage: %t, subresources: {status: {}},
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`, version, i == 0))
	}
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.NS.example.com},
  spec: {group: NS.example.com, scope: %[3]s, names: {kind: %[2]s, plural: %[1]ss}, versions: [%[4]s]}}`, strings.ToLower(kind), kind, scope, strings.Join(served, ", "))
}

func custom(kind, name, spec string) string {
	return fmt.Sprintf("{apiVersion: NS.example.com/v1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec)
}

func rule(apiVersion, kind, field, script string) string {
	return fmt.Sprintf(`{apiVersion: config.karmada.io/v1alpha1, kind: ResourceInterpreterCustomization, metadata: {name: %s-rule},
  spec: {target: {apiVersion: %s, kind: %s}, customizations: {%s: {luaScript: %q}}}}`, strings.ToLower(kind+"-"+field), apiVersion, kind, field, script)
}

func policy(name, spec string) string {
	return fmt.Sprintf("{apiVersion: fleetloop.dev/v1alpha1, kind: WorkloadPolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// admissionPolicy refuses an operation on the test's ConfigMaps where the expression is false.
func admissionPolicy(operation, expression string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: NS}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [%s], resources: [configmaps]}]},
  validations: [{expression: %q, message: not on my watch}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: NS}, spec: {
  policyName: NS, validationActions: [Deny], matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}}}}`, operation, expression)
}

const (
	image    = ".spec.template.spec.containers[0].image"
	value    = ".data.value"
	uid      = ".metadata.uid"
	version  = ".metadata.resourceVersion"
	replicas = ".spec.replicas"
)

func notWatch(r lab.Request) bool { return !r.Watch }

// objectWrites returns the writes to anything but the fleet's own status and Events.
func (w *world) objectWrites() []lab.Request {
	return w.tap.Requests(func(r lab.Request) bool {
		return r.IsWrite() && !strings.HasSuffix(r.Path, "/configmaps/"+w.name) && !strings.HasSuffix(r.Path, "/events")
	})
}

func (w *world) wantNoObjectWrites() {
	w.t.Helper()
	if writes := w.objectWrites(); len(writes) > 0 {
		w.t.Errorf("objects were written: %v", writes)
	}
}

// settle returns once a running loop has passed over everything that happened before it was called.
// It edits the ConfigMap "probe", which must be in Git with the value "git", and waits for the repair.
func (w *world) settle() {
	w.t.Helper()
	w.patch("kubectl-probe", "ConfigMap/probe", "{data: {value: edited}}")
	w.await("ConfigMap/probe", value, "git")
}

func probe() string { return configMap("probe", "git") }

// deadWebhook covers one kind in the test's namespace, and has no backend.
func deadWebhook(resource, failurePolicy string) string {
	return `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NS}, webhooks: [{name: a.example.com,
  sideEffects: None, admissionReviewVersions: [v1], failurePolicy: ` + failurePolicy + `, clientConfig: {service: {namespace: NS, name: absent}},
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}, rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [` + resource + `]}]}]}`
}

// awaitRefusal waits until admission refuses what kubectl is asked, as a dry-run.
func (s *site) awaitRefusal(args ...string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint("admission refuses ", args), func() bool {
		_, err := s.server.Kubectl("", append(args, "--namespace", s.name, "--dry-run=server")...)
		return err != nil
	})
}

func autoscaler(target string) string {
	return `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: ` + target + `}, spec: {maxReplicas: 20, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ` + target + `}}}`
}
