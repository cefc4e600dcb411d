package interpret

import (
	"context"
	"encoding/base64"
	"strings"

	"github.com/fleetloop/fleetloop/internal/object"
)

// Retain returns desired with the values that the cluster owns taken from
// observed. It may change desired.
func (r *Rules) Retain(ctx context.Context, desired, observed object.Fields) (object.Fields, error) {
	rule, ok := r.Script(Retain, object.GVKOf(desired))
	if !ok {
		retainBuiltIn(desired, observed)
		return desired, nil
	}
	return r.runForObject(ctx, rule, desired, observed)
}

// Retention identifies the rule that needs the live object before desired can be
// applied, and is "" if none does. A field that desired leaves out needs no rule:
// server-side apply leaves it to its owner.
func (r *Rules) Retention(desired object.Object) string {
	if rule, ok := r.Script(Retain, desired.GVK()); ok {
		return rule.Source
	}
	if desired.ID.IsSecret() && isTLSPlaceholder(desired.Fields(), "tls.crt") {
		return "built in"
	}
	for _, field := range []string{`"caBundle"`, `"aggregationRule"`, `"claimRef"`, `"kind":"PersistentVolumeClaim"`} {
		if desired.ID.IsBuiltIn() && object.PodSpecPath(desired.ID) == nil && strings.Contains(desired.JSON(), field) {
			return "built in"
		}
	}
	return ""
}

func retainBuiltIn(desired, observed object.Fields) {
	keep := func(path ...string) {
		if value := object.Get(observed, path...); value != nil {
			object.Set(desired, value, path...)
		}
	}
	switch object.IDOf(desired).Type() {
	case "ClusterRole.rbac.authorization.k8s.io":
		if object.Get(desired, "aggregationRule") != nil {
			keep("rules")
		}
	case "Secret":
		// The type demands these keys, so manifests leave them empty for a controller to fill.
		for _, key := range []string{"tls.crt", "tls.key", "ca.crt"} {
			if isTLSPlaceholder(desired, key) {
				keep("data", key)
			}
		}
	case "PersistentVolumeClaim":
		if object.String(desired, "spec", "volumeName") == "" {
			keep("spec", "volumeName")
		}
	case "PersistentVolume":
		if object.String(desired, "spec", "claimRef", "name") == "" {
			keep("spec", "claimRef")
		}
	}
	live := CABundleHolders(observed)
	for name, holder := range CABundleHolders(desired) {
		if bundle := object.String(live[name], "caBundle"); bundle != "" && isInjected(desired, object.String(holder, "caBundle")) {
			holder["caBundle"] = bundle
		}
	}
}

func isTLSPlaceholder(secret object.Fields, key string) bool {
	return secret["type"] == "kubernetes.io/tls" && (object.Get(secret, "data", key) == "" || object.Get(secret, "stringData", key) == "")
}

// CABundleHolders returns, uncopied and by name, the maps in which an injector may set caBundle.
func CABundleHolders(fields object.Fields) map[string]object.Fields {
	holders := map[string]object.Fields{}
	add := func(name string, holder object.Fields) {
		if holder != nil {
			holders[name] = holder
		}
	}
	switch id := object.IDOf(fields); {
	case id.Group == "admissionregistration.k8s.io":
		for _, webhook := range object.Maps(fields, "webhooks") {
			add(object.String(webhook, "name"), object.Map(webhook, "clientConfig"))
		}
	case id.IsCRD():
		add("", object.Map(fields, "spec", "conversion", "webhook", "clientConfig"))
	case id.Type() == "APIService.apiregistration.k8s.io":
		add("", object.Map(fields, "spec"))
	}
	return holders
}

// isInjected reports whether Git's bundle is only a placeholder for an injector's.
func isInjected(desired object.Fields, bundle string) bool {
	for key := range object.Map(desired, "metadata", "annotations") {
		if strings.HasPrefix(key, "cert-manager.io/inject-") || strings.HasSuffix(key, "openshift.io/inject-cabundle") {
			return true
		}
	}
	pem, _ := base64.StdEncoding.DecodeString(bundle)
	return !strings.Contains(string(pem), "-----BEGIN CERTIFICATE-----")
}

// ScaleTarget returns the workload whose replicas an autoscaler owns.
func ScaleTarget(fields object.Fields) (object.ID, bool) {
	autoscaler, target := object.IDOf(fields), object.Map(fields, "spec", "scaleTargetRef")
	if !IsAutoscaler(autoscaler) || target == nil {
		return object.ID{}, false
	}
	id := object.ID{Group: object.GVKOf(target).Group, Kind: object.String(target, "kind"), Namespace: autoscaler.NamespaceOrDefault(), Name: object.String(target, "name")}
	if id.Kind == "" {
		id.Kind = "Deployment" // KEDA's default
	}
	if object.String(target, "apiVersion") == "" && id.Kind != "ReplicationController" {
		id.Group = "apps"
	}
	return id, true
}

// IsAutoscaler reports whether id is a kind that [ScaleTarget] reads.
func IsAutoscaler(id object.ID) bool {
	return id.Type() == "HorizontalPodAutoscaler.autoscaling" || id.Type() == "ScaledObject.keda.sh"
}
