package interpret

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetloop/fleetloop/internal/object"
)

// A Dependency names objects that another needs, by name or else by label.
type Dependency struct {
	APIVersion    string                `json:"apiVersion"`
	Kind          string                `json:"kind"`
	Namespace     string                `json:"namespace,omitempty"`
	Name          string                `json:"name,omitempty"`
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`
}

// ID is the object named. Its namespace may be empty, or set on a kind that has none.
func (d Dependency) ID() object.ID {
	return object.ID{Group: schema.FromAPIVersionAndKind(d.APIVersion, d.Kind).Group, Kind: d.Kind, Namespace: d.Namespace, Name: d.Name}
}

func (d Dependency) compare(other Dependency) int {
	return cmp.Or(
		cmp.Compare(d.APIVersion, other.APIVersion), d.ID().Compare(other.ID()),
		cmp.Compare(d.LabelSelector.String(), other.LabelSelector.String()),
	)
}

// HasDependencies reports whether an object of that kind can have any.
func (r *Rules) HasDependencies(o object.Object) bool {
	_, scripted := r.Script(GetDependencies, o.GVK())
	return scripted || object.PodSpecPath(o.ID) != nil || o.ID.Type() == "Ingress.networking.k8s.io"
}

// Dependencies returns what an object needs, sorted. Unlike the other
// operations, every rule for the kind runs, and their answers are merged.
func (r *Rules) Dependencies(ctx context.Context, desired object.Fields) ([]Dependency, error) {
	gvk := object.GVKOf(desired)
	var all []Dependency
	if _, scripted := r.Script(GetDependencies, gvk); !scripted {
		all = builtInDependencies(desired)
	}
	for _, rule := range r.rules {
		if rule.Operation != GetDependencies || !rule.Matches(gvk) {
			continue
		}
		some, err := r.scriptedDependencies(ctx, rule, desired)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	slices.SortFunc(all, Dependency.compare)
	return slices.CompactFunc(all, func(a, b Dependency) bool { return a.compare(b) == 0 }), nil
}

func (r *Rules) scriptedDependencies(ctx context.Context, rule Rule, desired object.Fields) ([]Dependency, error) {
	results, err := r.run(ctx, rule, desired)
	if err != nil {
		return nil, err
	}
	dependencies, err := decodeList[Dependency](results[0])
	if err != nil || r.Strict && string(results[0]) == "null" {
		return nil, rule.faultf("it must return a list of dependencies, {} if there are none")
	}
	for i, d := range dependencies {
		if d.APIVersion == "" || d.Kind == "" || d.Name == "" && d.LabelSelector == nil {
			return nil, rule.faultf("dependency %d needs apiVersion, kind, and a name or a labelSelector", i+1)
		}
		if _, err := metav1.LabelSelectorAsSelector(d.LabelSelector); err != nil {
			return nil, rule.faultf("dependency %d: %v", i+1, err)
		}
	}
	return dependencies, nil
}

func builtInDependencies(desired object.Fields) []Dependency {
	self := object.IDOf(desired)
	var dependencies []Dependency
	add := func(kind, name string) {
		dependencies = append(dependencies, Dependency{APIVersion: "v1", Kind: kind, Namespace: self.NamespaceOrDefault(), Name: name})
	}
	for _, id := range object.PodReferences(object.PodSpec(desired), "") {
		add(id.Kind, id.Name)
	}
	if self.Type() == "Ingress.networking.k8s.io" {
		for _, tls := range object.Maps(desired, "spec", "tls") {
			if name := object.String(tls, "secretName"); name != "" {
				add("Secret", name)
			}
		}
	}
	return dependencies
}
