// Package plan holds the pure decisions about a set of objects: in what order
// they are written, and which deletions need approval.
package plan

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetloop/fleetloop/internal/object"
)

// A Node is an object, and the others in the set that must exist before it.
type Node struct {
	ID    object.ID
	Order *int  // from its annotation
	Needs []int // indexes of nodes
}

// A Rank is an object's place. A group starts once the lower ones are healthy;
// a stage within it starts once the lower ones are written.
type Rank struct{ Group, Stage int }

// Compare orders ranks, earliest first.
func (r Rank) Compare(other Rank) int {
	return cmp.Or(cmp.Compare(r.Group, other.Group), cmp.Compare(r.Stage, other.Stage))
}

// OrderOf reads our order annotation, or else Argo CD's.
func OrderOf(annotations map[string]string) *int {
	order, err := strconv.Atoi(strings.TrimSpace(cmp.Or(annotations[object.OrderAnnotation], annotations[object.ArgoSyncWaveKey])))
	if err != nil {
		return nil
	}
	return &order
}

// Ranks places each node after what it needs. A node without an order of its own
// moves into the earliest group that needs it. A cycle is cut where it closes.
func Ranks(nodes []Node) []Rank {
	ranks := make([]Rank, len(nodes))
	for i, node := range nodes {
		if node.Order != nil {
			ranks[i].Group = *node.Order
		}
	}
	var hoist func(i int)
	hoist = func(i int) {
		for _, need := range nodes[i].Needs {
			if nodes[need].Order == nil && ranks[need].Group > ranks[i].Group {
				ranks[need].Group = ranks[i].Group
				hoist(need)
			}
		}
	}
	visited := make([]bool, len(nodes))
	var stage func(i int) int
	stage = func(i int) int {
		if !visited[i] {
			visited[i] = true
			ranks[i].Stage = Stage(nodes[i].ID)
			for _, need := range nodes[i].Needs {
				ranks[i].Stage = max(ranks[i].Stage, stage(need)+1)
			}
		}
		return ranks[i].Stage
	}
	for i := range nodes {
		hoist(i)
		stage(i)
	}
	return ranks
}

// The stages of kinds. The gaps leave room for chains of dependencies.
const (
	definitions = iota * 1000
	rules
	bindings
	configuration
	workloads
	customResources
	interceptors
)

// Stage says how early a kind is written. Deletions go the other way.
func Stage(id object.ID) int {
	switch {
	case id.IsNamespace(), id.IsCRD():
		return definitions
	case !id.IsBuiltIn():
		return customResources
	case id.Group == "admissionregistration.k8s.io", id.Kind == "APIService":
		// Last, because they can block requests until their backends run.
		return interceptors
	case strings.HasSuffix(id.Kind, "RoleBinding"):
		return bindings
	case strings.HasSuffix(id.Kind, "Class"), slices.Contains([]string{"ServiceAccount", "Role", "ClusterRole", "ResourceQuota", "LimitRange"}, id.Kind):
		return rules
	case object.PodSpecPath(id) != nil, id.Kind == "HorizontalPodAutoscaler":
		return workloads
	}
	return configuration
}

// Enables reports whether writing an object can lift a refusal: a webhook's or a
// policy's if denied is set, and otherwise one of the server's own.
func Enables(id object.ID, isNew, denied bool) bool {
	if denied {
		return id.Group == "admissionregistration.k8s.io"
	}
	return id.Group == "rbac.authorization.k8s.io" || id.Kind == "ResourceQuota" || id.Kind == "LimitRange" || isNew && Stage(id) == rules
}

// MayAddKinds reports whether creating an object can, in time, make the cluster serve new kinds.
func MayAddKinds(id object.ID) bool { return Stage(id) >= workloads }
