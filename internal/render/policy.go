package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
)

// applyPolicies replaces, in objects, those that the policies change.
func (r *rendering) applyPolicies(ctx context.Context, objects []object.Object, policies []*policy, rules *interpret.Rules) error {
	slices.SortStableFunc(policies, func(a, b *policy) int {
		return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.source.ID.Name, b.source.ID.Name))
	})
	for i, o := range objects {
		var fields object.Fields
		for _, p := range policies {
			if !p.selectsName(o) {
				continue
			}
			if fields == nil {
				fields = o.Fields()
			}
			if !p.selectsMarks(fields) {
				continue
			}
			changed, err := p.apply(ctx, o, fields, rules)
			if err != nil {
				return err
			} else if changed != nil {
				fields, p.acted = changed, true
			}
		}
		if fields != nil {
			var err error
			if objects[i], err = o.With(fields); err != nil {
				return problemf(o, "%v", err)
			}
		}
	}
	for _, p := range policies {
		r.warnOfMisses(p)
	}
	return nil
}

// warnOfMisses is silent about a built-in kind that a cluster happens not to have.
func (r *rendering) warnOfMisses(p *policy) {
	knownKind := slices.ContainsFunc([]string{"", "apps", "batch"}, func(group string) bool {
		return object.PodSpecPath(object.ID{Group: group, Kind: p.Target.Kind}) != nil
	})
	if !p.acted && len(p.pathsFound) == 0 && (p.Target.Name != "" || p.Target.Kind != "" && !knownKind) {
		r.warnf("%s: its target %s matches no workload; targets see final names, after any prefix or suffix", p.source.Where(), strings.Trim(p.Target.Kind+"/"+p.Target.Name, "/"))
	}
	for _, path := range p.PodSpecPaths {
		if found, tried := p.pathsFound[path]; tried && !found {
			r.warnf("%s: no %s has anything at %s; correct spec.podSpecPaths", p.source.Where(), p.Target.Kind, path)
		}
	}
}

func (p *policy) selectsName(o object.Object) bool {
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

func (p *policy) selectsMarks(fields object.Fields) bool {
	return p.labels.Matches(labels.Set(object.Strings(fields, "metadata", "labels"))) &&
		p.annotations.Matches(labels.Set(object.Strings(fields, "metadata", "annotations")))
}

// namesKindOf tells an object that the policy asks for from one that a broad target sweeps up.
// Only the first is a fault when the policy cannot act on it.
func (p *policy) namesKindOf(o object.Object) bool {
	return slices.Contains(strings.FieldsFunc(p.Target.Kind, func(r rune) bool { return strings.ContainsRune("(|)", r) }), o.ID.Kind)
}

func (p *policy) editsPods() bool {
	return p.Tolerations.Replace != nil || len(p.Tolerations.Remove)+len(p.Tolerations.Add)+len(p.HostAliases)+len(p.NodeSelector) > 0
}

// apply returns the changed fields, or nil if the object is no workload to p.
func (p *policy) apply(ctx context.Context, o object.Object, fields object.Fields, rules *interpret.Rules) (changed object.Fields, err error) {
	specs, err := p.podSpecs(o, fields)
	if err != nil {
		return nil, problemf(p.source, "%v", err)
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
	case err != nil:
		return nil, fmt.Errorf("%s: %w", o.Where(), err)
	}
	return revised, nil
}

// podSpecs returns an object's pod specs, uncopied.
func (p *policy) podSpecs(o object.Object, fields object.Fields) (specs []object.Fields, err error) {
	if spec := object.PodSpec(fields); spec != nil {
		return []object.Fields{spec}, nil
	} else if len(p.PodSpecPaths) == 0 && p.editsPods() && p.namesKindOf(o) && object.PodSpecPath(o.ID) == nil {
		return nil, fmt.Errorf("%s has no pod spec that the reconciler knows of; say where it is with spec.podSpecPaths", o.ID)
	}
	for _, path := range p.PodSpecPaths {
		found := follow(fields, strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune(".[]", r) }))
		if p.namesKindOf(o) {
			p.pathsFound[path] = p.pathsFound[path] || found != nil
		}
		for _, spec := range found {
			if spec["containers"] == nil && object.Get(spec, "spec", "containers") != nil {
				return nil, fmt.Errorf("%s leads to a pod template in %s; write %[1]s.spec", path, o.ID)
			}
			// A path such as spec is in every object, so it takes a kind to say that it holds pod settings.
			if p.Target.Kind != "" || spec["containers"] != nil {
				specs = append(specs, spec)
			}
		}
	}
	return specs, nil
}

// follow goes into every item of a list unless the path picks one, so that
// groups[*].spec, groups[].spec and groups.spec are the same. It returns nil if
// the path leads nowhere, and no specs if it leads into an empty list.
func follow(value any, path []string) (found []object.Fields) {
	var next []any
	switch value := value.(type) {
	case []any:
		if next = value; len(value) == 0 {
			return []object.Fields{}
		} else if len(path) > 0 && path[0] == "*" {
			path = path[1:]
		} else if len(path) > 0 {
			if i, err := strconv.ParseUint(path[0], 10, 31); err == nil {
				next, path = value[min(int(i), len(value)):min(int(i)+1, len(value))], path[1:]
			}
		}
	case object.Fields:
		if len(path) == 0 {
			return []object.Fields{value}
		} else if next = []any{value[path[0]]}; path[0] == "*" {
			next = slices.Collect(maps.Values(value))
		}
		path = path[1:]
	}
	for _, child := range next {
		if more := follow(child, path); more != nil {
			found = append(more, found...)
		}
	}
	return found
}
