package render

import (
	"context"
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
)

// carried is what an overlay holds for the reconciler and not for the cluster.
type carried struct {
	rules     []interpret.Rule
	policies  []*policy
	nodeHosts []object.Object
}

// takeCarried returns the objects that go to the cluster, and the rest, checked.
func (r *rendering) takeCarried(ctx context.Context, all []object.Object) (objects []object.Object, c carried, err error) {
	var problems []error
	for _, o := range all {
		if o.ID.Group != fleet.Group && !interpret.IsRule(o.ID) && !isMisnamed(o) {
			objects = append(objects, o)
			continue
		}
		fields := o.Fields()
		if o.ID.Group != fleet.Group && object.String(fields, "metadata", "annotations", object.ApplyAnnotation) == "true" {
			objects = append(objects, o)
		}
		var root yaml.Node
		if err := root.Encode(fields); err != nil {
			return nil, c, problemf(o, "%v", err)
		}
		faults, err := r.take(ctx, o, &root, &c)
		if err != nil {
			return nil, c, err
		}
		problems = append(problems, r.locate(o, &root, faults))
	}
	return objects, c, errors.Join(problems...)
}

// isMisnamed catches one of our kinds under an apiVersion that no cluster could serve.
func isMisnamed(o object.Object) bool {
	return (o.ID.Kind == "WorkloadPolicy" || o.ID.Kind == "NodeHosts") && o.ID.IsBuiltIn()
}

func (r *rendering) take(ctx context.Context, o object.Object, root *yaml.Node, c *carried) (faults document.Faults, err error) {
	switch {
	case interpret.IsRule(o.ID):
		var rules []interpret.Rule
		rules, faults, err = interpret.Load(ctx, r.runner, root, o.Origin)
		c.rules = append(c.rules, rules...)
	case o.GVK().GroupVersion().String() != fleet.APIVersion:
		faults.Addf("apiVersion", "must be %s", fleet.APIVersion)
	case o.ID.Kind == "WorkloadPolicy":
		var p *policy
		p, faults = parsePolicy(o, root)
		c.policies = append(c.policies, p)
	case o.ID.Kind == "NodeHosts":
		var made []object.Object
		made, faults, err = expandNodeHosts(o, root)
		c.nodeHosts = append(c.nodeHosts, made...)
	case o.ID.Kind == "Cluster" || o.ID.Kind == "Fleet":
		faults.Addf("kind", "the reconciler reads this file by itself; take it out of the kustomization's resources")
	default:
		faults.Addf("kind", "there is no such kind; an overlay can carry WorkloadPolicy, NodeHosts and HealthCheck")
	}
	return faults, err
}
