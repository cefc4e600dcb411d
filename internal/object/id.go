// Package object holds what every layer says about a Kubernetes object: its
// identity, its immutable content, and the marks that fleetloop puts on it.
package object

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An ID names an object. It has no version, so that an API upgrade is not a deletion.
type ID struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String gives Kind/namespace/name, or Kind/name without a namespace.
func (id ID) String() string {
	if id.Namespace == "" {
		return id.Kind + "/" + id.Name
	}
	return id.Kind + "/" + id.Namespace + "/" + id.Name
}

// GroupKind drops the name.
func (id ID) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: id.Group, Kind: id.Kind}
}

// Type gives the kind with its group, as in Deployment.apps or Secret.
func (id ID) Type() string { return id.GroupKind().String() }

// NamespaceOrDefault is where the object goes if its kind is namespaced.
func (id ID) NamespaceOrDefault() string { return cmp.Or(id.Namespace, "default") }

// Scoped gives the ID that the cluster knows the object by. Manifests omit
// namespaces, and kustomize stamps one on cluster-scoped custom resources.
func (id ID) Scoped(namespaced bool) ID {
	if namespaced {
		id.Namespace = id.NamespaceOrDefault()
	} else {
		id.Namespace = ""
	}
	return id
}

// Compare orders IDs by kind, group, namespace and name.
func (id ID) Compare(other ID) int {
	return cmp.Or(
		cmp.Compare(id.Kind, other.Kind),
		cmp.Compare(id.Group, other.Group),
		cmp.Compare(id.Namespace, other.Namespace),
		cmp.Compare(id.Name, other.Name),
	)
}

// IsSecret reports whether the object's values must stay out of all output.
func (id ID) IsSecret() bool { return id.Group == "" && id.Kind == "Secret" }

// IsNamespace reports whether the object is a Namespace.
func (id ID) IsNamespace() bool { return id.Group == "" && id.Kind == "Namespace" }

// IsCRD reports whether the object is a CustomResourceDefinition.
func (id ID) IsCRD() bool {
	return id.Group == "apiextensions.k8s.io" && id.Kind == "CustomResourceDefinition"
}

// IsBuiltIn reports whether Kubernetes itself defines the object's API group.
// A custom group must have a dot, and may also end in k8s.io, as the Gateway API's does.
func (id ID) IsBuiltIn() bool {
	switch strings.TrimSuffix(id.Group, ".k8s.io") {
	case "rbac.authorization", "flowcontrol.apiserver", "internal.apiserver":
		return true
	case "autoscaling":
		return id.Group == "autoscaling"
	default:
		return !strings.Contains(strings.TrimSuffix(id.Group, ".k8s.io"), ".")
	}
}
