package interpret

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetloop/fleetloop/internal/object"
)

// A State is how an object is doing, in Argo CD's words.
type State string

// The states. Only a HealthCheck gives the last three.
const (
	Healthy     State = "Healthy"
	Progressing State = "Progressing"
	Degraded    State = "Degraded"
	Suspended   State = "Suspended"
	Missing     State = "Missing"
	Unknown     State = "Unknown"
)

// Health is one object's state, and why.
type Health struct {
	State   State  `json:"status"`
	Message string `json:"message"`
}

// Health judges a live object: by its InterpretHealth rule, else its HealthCheck,
// else the built-in rules.
func (r *Rules) Health(ctx context.Context, live object.Fields) (Health, error) {
	if object.Get(live, "metadata", "deletionTimestamp") != nil {
		return Health{Progressing, "it is being deleted"}, nil
	}
	if rule, ok := r.Script(InterpretHealth, object.GVKOf(live)); ok {
		healthy, err := r.InterpretHealth(ctx, live)
		if healthy {
			return Health{State: Healthy}, nil
		}
		return Health{Progressing, "rule " + rule.Name + " finds it not healthy"}, err
	}
	if _, ok := r.Script(HealthCheck, object.GVKOf(live)); ok {
		if health, err := r.HealthCheck(ctx, live); err != nil || health.State != "" {
			return health, err
		}
	}
	return builtInHealth(live), nil
}

// InterpretHealth is Karmada's operation, which knows only healthy or not.
func (r *Rules) InterpretHealth(ctx context.Context, live object.Fields) (bool, error) {
	rule, ok := r.Script(InterpretHealth, object.GVKOf(live))
	if !ok {
		health, err := r.Health(ctx, live)
		return health.State == Healthy, err
	}
	results, err := r.run(ctx, rule, live)
	if answer := string(results[0]); err == nil && answer != "true" && answer != "false" {
		err = rule.faultf("it must return true or false")
	}
	return string(results[0]) == "true", err
}

// HealthCheck runs an Argo CD script as Argo CD does. The state is empty if the script has no opinion.
func (r *Rules) HealthCheck(ctx context.Context, live object.Fields) (Health, error) {
	rule, ok := r.Script(HealthCheck, object.GVKOf(live))
	if !ok {
		return Health{}, ErrNoRule
	}
	results, err := r.run(ctx, rule, live)
	if err != nil {
		return Health{}, err
	}
	var health Health
	switch result := string(results[0]); {
	case result != "null" && result[0] != '{' && result[0] != '[':
		return Health{}, rule.faultf("it must return a table with status and message")
	case result == "null", result == "{}", json.Unmarshal(results[0], &health) != nil:
		return Health{}, nil //nolint:nilerr // Argo CD takes a wrongly typed field for no opinion
	case !slices.Contains([]State{Healthy, Progressing, Degraded, Suspended, Missing, Unknown}, health.State):
		return Health{Unknown, "Lua returned an invalid health status"}, nil
	}
	health.Message = object.Mask(health.Message, object.SecretValues(live))
	return health, nil
}

// HasHealth reports whether judging a kind takes more than its metadata.
func (r *Rules) HasHealth(gvk schema.GroupVersionKind) bool {
	_, interpreted := r.Script(InterpretHealth, gvk)
	if _, checked := r.Script(HealthCheck, gvk); interpreted || checked {
		return true
	}
	switch gvk.Group {
	case "":
		return slices.Contains([]string{"Pod", "PersistentVolumeClaim", "ReplicationController"}, gvk.Kind)
	case "rbac.authorization.k8s.io", "admissionregistration.k8s.io", "networking.k8s.io", "scheduling.k8s.io", "storage.k8s.io", "autoscaling":
		return false
	default:
		return gvk.GroupKind().String() != "CronJob.batch"
	}
}

// builtInHealth is kstatus, less what it calls Current too early.
func builtInHealth(live object.Fields) Health {
	switch object.IDOf(live).Type() {
	case "Job.batch":
		return jobHealth(live)
	case "Pod":
		if object.String(live, "status", "phase") == "Failed" {
			return Health{Degraded, "the pod failed: " + cmp.Or(object.String(live, "status", "message"), "see its logs")}
		}
	case "Deployment.apps":
		if failure := TrueCondition(live, "ReplicaFailure"); failure != nil && isObserved(live) {
			return Health{Degraded, object.String(failure, "message")}
		}
	case "StatefulSet.apps", "ReplicationController":
		// kstatus looks no further when the update strategy is OnDelete.
		wanted, set := object.Int(live, "spec", "replicas")
		if ready, _ := object.Int(live, "status", "readyReplicas"); set && ready < wanted {
			return Health{Progressing, fmt.Sprintf("Ready: %d/%d", ready, wanted)}
		}
	}
	result, err := kstatus.Compute(&unstructured.Unstructured{Object: live})
	switch {
	case err != nil:
		return Health{Unknown, "its status is not in the usual form; give the kind a health rule"}
	case result.Status == kstatus.CurrentStatus:
		return Health{State: Healthy}
	case result.Status == kstatus.FailedStatus:
		return Health{Degraded, result.Message}
	}
	return Health{Progressing, result.Message}
}

func jobHealth(job object.Fields) Health {
	if failed := TrueCondition(job, "Failed"); failed != nil {
		return Health{Degraded, "the job failed: " + cmp.Or(object.String(failed, "message"), object.String(failed, "reason"), "see its pods")}
	} else if TrueCondition(job, "Complete") != nil {
		return Health{State: Healthy}
	}
	return Health{Progressing, "the job has not finished"}
}

func isObserved(live object.Fields) bool {
	return object.Get(live, "status", "observedGeneration") == object.Get(live, "metadata", "generation")
}

// TrueCondition returns the status condition of that type if it is true.
func TrueCondition(live object.Fields, conditionType string) object.Fields {
	for _, condition := range object.Maps(live, "status", "conditions") {
		if object.String(condition, "type") == conditionType && object.String(condition, "status") == "True" {
			return condition
		}
	}
	return nil
}
