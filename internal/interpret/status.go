package interpret

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/fleetloop/fleetloop/internal/object"
)

// A StatusItem is one cluster's view of an object, in Karmada's shape.
type StatusItem struct {
	ClusterName    string          `json:"clusterName"`
	Status         json.RawMessage `json:"status,omitempty"`
	Applied        bool            `json:"applied,omitempty"`
	AppliedMessage string          `json:"appliedMessage,omitempty"`
	Health         string          `json:"health,omitempty"`
}

// Status returns the part of a live object's status that matters across clusters.
// Without a rule that is all of it, or nil if it has none.
func (r *Rules) Status(ctx context.Context, live object.Fields) (json.RawMessage, error) {
	rule, ok := r.Script(ReflectStatus, object.GVKOf(live))
	if !ok && live["status"] == nil {
		return nil, nil
	} else if !ok {
		return json.Marshal(live["status"])
	}
	results, err := r.run(ctx, rule, live)
	if err != nil {
		return nil, err
	} else if first := results[0][0]; first != '{' && first != '[' {
		return nil, rule.faultf("it must return a table")
	}
	return results[0], nil
}

// Aggregate returns desired with a status that sums up items. It may change desired.
func (r *Rules) Aggregate(ctx context.Context, desired object.Fields, items []StatusItem) (object.Fields, error) {
	if rule, ok := r.Script(AggregateStatus, object.GVKOf(desired)); ok {
		return r.runForObject(ctx, rule, desired, items)
	}
	id := object.IDOf(desired)
	counters, balanced := statusCounters(id), id.Type() == "Service" || id.Type() == "Ingress.networking.k8s.io"
	if counters == nil && !balanced {
		return nil, ErrNoRule
	}
	sum := object.Fields{}
	for _, item := range items {
		status, _ := object.Parse(item.Status) // a cluster without the object adds nothing
		for _, counter := range counters {
			total, _ := object.Int(sum, counter)
			count, _ := object.Int(status, counter)
			sum[counter] = total + count
		}
		if addresses, _ := object.Get(status, "loadBalancer", "ingress").([]any); balanced && addresses != nil {
			known, _ := object.Get(sum, "loadBalancer", "ingress").([]any)
			object.Set(sum, slices.Concat(known, addresses), "loadBalancer", "ingress")
		}
	}
	desired["status"] = sum
	return desired, nil
}

func statusCounters(id object.ID) []string {
	switch id.Type() {
	case "Deployment.apps":
		return []string{"replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"}
	case "StatefulSet.apps":
		return []string{"replicas", "currentReplicas", "updatedReplicas", "readyReplicas", "availableReplicas"}
	case "ReplicaSet.apps", "ReplicationController":
		return []string{"replicas", "readyReplicas", "availableReplicas"}
	case "DaemonSet.apps":
		return []string{"desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberReady", "numberAvailable", "numberUnavailable", "numberMisscheduled"}
	case "Job.batch":
		return []string{"active", "succeeded", "failed"}
	case "PodDisruptionBudget.policy":
		return []string{"currentHealthy", "desiredHealthy", "disruptionsAllowed", "expectedPods"}
	case "HorizontalPodAutoscaler.autoscaling":
		return []string{"currentReplicas", "desiredReplicas"}
	}
	return nil
}
