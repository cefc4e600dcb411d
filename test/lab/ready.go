package lab

import (
	"context"
	"encoding/json"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetloop/fleetloop/internal/object"
)

// MarkReady writes the statuses that controllers and kubelets would, for every
// workload in namespace ("" for all) and the example fleet's custom resources.
func (c *Cluster) MarkReady(ctx context.Context, namespace string) error {
	var errs []error
	for _, name := range []string{
		"deployments.v1.apps", "statefulsets.v1.apps", "daemonsets.v1.apps", "jobs.v1.batch", "poddisruptionbudgets.v1.policy",
		"consumers.v1.queue.example.com", "topics.v1.queue.example.com",
	} {
		resource, _ := schema.ParseResourceArg(name)
		list, err := c.Client.Resource(*resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		for _, item := range list.Items {
			observed, _ := object.Int(item.Object, "status", "observedGeneration")
			if observed == item.GetGeneration() || object.Get(item.Object, "status", "completionTime") != nil {
				continue
			}
			patch, err := json.Marshal(object.Fields{"status": readyStatus(&item)})
			if err == nil {
				_, err = c.Client.Resource(*resource).Namespace(item.GetNamespace()).Patch(ctx, item.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "lab-kubelet"}, "status")
			}
			if !apierrors.IsNotFound(err) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

func readyStatus(workload *unstructured.Unstructured) object.Fields {
	n, set := object.Int(workload.Object, "spec", "replicas")
	if !set {
		n = 1
	}
	status := object.Fields{"observedGeneration": workload.GetGeneration()}
	count := func(fields ...string) {
		for _, field := range fields {
			status[field] = n
		}
	}
	condition := func(name, reason string) object.Fields {
		return object.Fields{"type": name, "status": "True", "reason": reason}
	}
	switch workload.GetKind() {
	case "Deployment":
		count("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
		status["conditions"] = []object.Fields{condition("Available", "MinimumReplicasAvailable"), condition("Progressing", "NewReplicaSetAvailable")}
	case "StatefulSet":
		count("replicas", "currentReplicas", "updatedReplicas", "readyReplicas", "availableReplicas")
	case "DaemonSet":
		count("desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberReady", "numberAvailable")
	case "PodDisruptionBudget":
		count("currentHealthy", "desiredHealthy", "expectedPods")
	case "Job":
		now := metav1.Now()
		return object.Fields{"succeeded": 1, "startTime": now, "completionTime": now, "conditions": []object.Fields{
			condition("SuccessCriteriaMet", "CompletionsReached"), condition("Complete", "CompletionsReached"),
		}}
	default:
		count("readyReplicas")
		status["phase"] = "Ready"
	}
	return status
}
