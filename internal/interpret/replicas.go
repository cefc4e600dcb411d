package interpret

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetloop/fleetloop/internal/object"
)

// A Component is one group of equal pods in a workload.
type Component struct {
	Name         string               `json:"name"`
	Replicas     int32                `json:"replicas"`
	Requirements *object.Requirements `json:"replicaRequirements,omitempty"`
}

// replicasPath returns where a built-in kind says how many pods run at once.
func replicasPath(id object.ID) []string {
	switch id.Type() {
	case "Deployment.apps", "StatefulSet.apps", "ReplicaSet.apps", "ReplicationController":
		return []string{"spec", "replicas"}
	case "Job.batch":
		return []string{"spec", "parallelism"}
	case "CronJob.batch":
		return []string{"spec", "jobTemplate", "spec", "parallelism"}
	}
	return nil
}

// Replicas returns how many pods a workload wants, and what each needs.
func (r *Rules) Replicas(ctx context.Context, workload object.Fields) (int32, *object.Requirements, error) {
	rule, ok := r.Script(GetReplicas, object.GVKOf(workload))
	if !ok {
		return builtInReplicas(workload)
	}
	results, err := r.run(ctx, rule, workload)
	if err != nil {
		return 0, nil, err
	}
	var replicas *float64
	if json.Unmarshal(results[0], &replicas) != nil || replicas == nil {
		return 0, nil, rule.faultf("its first result must be a number")
	}
	var requirements *object.Requirements
	if err := json.Unmarshal(results[1], &requirements); err != nil {
		return 0, nil, rule.faultf("its second result must be nil or a table of requirements: %v", err)
	}
	return int32(*replicas), requirements, nil
}

func builtInReplicas(workload object.Fields) (int32, *object.Requirements, error) {
	id := object.IDOf(workload)
	path := replicasPath(id)
	if path == nil && id.Type() != "Pod" {
		return 0, nil, ErrNoRule
	}
	spec, err := object.Convert[corev1.PodSpec](object.PodSpec(workload))
	if err != nil {
		return 0, nil, fmt.Errorf("%s: read the pod spec: %w", id, err)
	}
	replicas, set := object.Int(workload, path...)
	if !set {
		replicas = 1
	}
	return int32(replicas), object.PodRequirements(spec), nil
}

// Components returns a workload's groups of pods. Without a rule for them, the
// workload is one group.
func (r *Rules) Components(ctx context.Context, workload object.Fields) ([]Component, error) {
	rule, ok := r.Script(GetComponents, object.GVKOf(workload))
	if !ok {
		replicas, requirements, err := r.Replicas(ctx, workload)
		if err != nil {
			return nil, err
		}
		return []Component{{Name: object.IDOf(workload).Name, Replicas: replicas, Requirements: requirements}}, nil
	}
	results, err := r.run(ctx, rule, workload)
	if err != nil {
		return nil, err
	}
	components, err := decodeList[Component](results[0])
	if err != nil {
		return nil, rule.faultf("it must return nil or a list of components: %v", err)
	}
	for _, component := range components {
		if component.Requirements != nil {
			component.Requirements.Namespace = "" // Karmada's components have none
		}
	}
	return components, nil
}

// ReviseReplica returns the workload set to that many replicas. It may change workload.
func (r *Rules) ReviseReplica(ctx context.Context, workload object.Fields, replicas int32) (object.Fields, error) {
	if rule, ok := r.Script(ReviseReplica, object.GVKOf(workload)); ok {
		return r.runForObject(ctx, rule, workload, replicas)
	}
	path := replicasPath(object.IDOf(workload))
	if path == nil {
		return nil, ErrNoRule
	}
	object.Set(workload, int64(replicas), path...)
	return workload, nil
}
