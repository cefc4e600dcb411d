package render

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
)

// applyPolicies replaces, in objects, those that the policies change.
func (r *rendering) applyPolicies(ctx context.Context, objects []object.Object, policies []policy, rules *interpret.Rules) error {
	slices.SortStableFunc(policies, func(a, b policy) int {
		return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.source.ID.Name, b.source.ID.Name))
	})
	acted := make([]bool, len(policies))
	for i, o := range objects {
		var fields object.Fields
		for j, p := range policies {
			if !p.selectsName(o) {
				continue
			}
			if fields == nil {
				fields = o.Fields()
			}
			if !p.selectsMarks(fields) {
				continue
			}
			changed, err := r.applyPolicy(ctx, p, o, fields, rules)
			if err != nil {
				return err
			} else if changed != nil {
				fields, acted[j] = changed, true
			}
		}
		if fields != nil {
			var err error
			if objects[i], err = o.With(fields); err != nil {
				return problemf(o, "%v", err)
			}
		}
	}
	for j, p := range policies {
		if !acted[j] && p.Target.Name != "" {
			r.warnf("%s: its target %s matches no workload; targets see final names, after any prefix or suffix", p.source.Where(), strings.TrimPrefix(p.Target.Kind+"/"+p.Target.Name, "/"))
		}
	}
	return nil
}

func (p policy) selectsName(o object.Object) bool {
	if own := p.source.ID.Namespace; own != "" && own != o.ID.NamespaceOrDefault() {
		return false
	}
	// Most objects can never be workloads, and are not worth decoding.
	if o.ID.IsBuiltIn() && object.PodSpecPath(o.ID) == nil && !p.namesKindOf(o) {
		return false
	}
	return p.names.MatchGvk(resid.Gvk{Group: o.ID.Group, Version: o.Version, Kind: o.ID.Kind}) &&
		p.names.MatchName(o.ID.Name) && p.names.MatchNamespace(o.ID.NamespaceOrDefault())
}

func (p policy) selectsMarks(fields object.Fields) bool {
	return p.labels.Matches(labels.Set(object.Strings(fields, "metadata", "labels"))) &&
		p.annotations.Matches(labels.Set(object.Strings(fields, "metadata", "annotations")))
}

// namesKindOf tells an object that the policy asks for from one that a broad target sweeps up.
// Only the first is a fault when the policy cannot act on it.
func (p policy) namesKindOf(o object.Object) bool { return p.Target.Kind == o.ID.Kind }

func (p policy) editsPods() bool {
	return p.Tolerations.Replace != nil || len(p.Tolerations.Remove)+len(p.Tolerations.Add)+len(p.HostAliases)+len(p.NodeSelector) > 0
}

// applyPolicy returns the changed fields, or nil if the object is no workload to p.
func (r *rendering) applyPolicy(ctx context.Context, p policy, o object.Object, fields object.Fields, rules *interpret.Rules) (changed object.Fields, err error) {
	specs, missed := p.podSpecs(fields)
	if p.editsPods() && p.namesKindOf(o) && object.PodSpecPath(o.ID) == nil {
		if len(p.PodSpecPaths) == 0 {
			return nil, problemf(p.source, "%s has no pod spec that the reconciler knows of; say where it is with spec.podSpecPaths", o.ID)
		} else if len(specs) == 0 {
			r.warnf("%s: %s has nothing at %s; correct spec.podSpecPaths", p.source.Where(), o.ID, strings.Join(missed, " or "))
			changed = fields
		}
	}
	for _, spec := range specs {
		if err := p.editPod(spec); err != nil {
			return nil, problemf(o, "%v", err)
		}
		changed = fields
	}
	if p.Replicas == nil {
		return changed, nil
	}
	revised, err := rules.ReviseReplica(ctx, fields, *p.Replicas)
	var failed *interpret.RuleError
	switch {
	case errors.Is(err, interpret.ErrNoRule) && p.namesKindOf(o):
		return nil, problemf(p.source, "spec.replicas cannot be set on %s; its kind needs a ReviseReplica rule", o.ID)
	case errors.Is(err, interpret.ErrNoRule):
		return changed, nil
	case errors.As(err, &failed) && failed.Lasting:
		return nil, problemf(o, "%v", err)
	}
	return revised, err
}

// podSpecs returns an object's pod specs, uncopied, and the paths that led to none.
func (p policy) podSpecs(fields object.Fields) (specs []object.Fields, missed []string) {
	if spec := object.PodSpec(fields); spec != nil {
		return []object.Fields{spec}, nil
	}
	for _, path := range p.PodSpecPaths {
		found := follow(fields, strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune(".[]", r) }))
		if found == nil {
			missed = append(missed, path)
		}
		specs = append(specs, found...)
	}
	return specs, missed
}

// follow goes into every item of a list unless the path picks one, so that
// groups[*].spec, groups[].spec and groups.spec are the same.
func follow(value any, path []string) (found []object.Fields) {
	switch value := value.(type) {
	case []any:
		if len(path) > 0 && path[0] == "*" {
			path = path[1:]
		} else if len(path) > 0 {
			if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 && i < math.MaxInt {
				value, path = value[min(i, len(value)):min(i+1, len(value))], path[1:]
			}
		}
		for _, item := range value {
			found = append(found, follow(item, path)...)
		}
	case object.Fields:
		if len(path) == 0 {
			return []object.Fields{value}
		}
		for key, child := range value {
			if path[0] == key || path[0] == "*" {
				found = append(found, follow(child, path[1:])...)
			}
		}
	}
	return found
}
