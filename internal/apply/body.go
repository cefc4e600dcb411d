package apply

import (
	"context"
	"encoding/base64"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/ownership"
)

// body is what to apply: Git's object, with what the cluster owns taken from the
// observed one, and our marks.
func (w *write) body(ctx context.Context) (object.Fields, error) {
	fields := w.source.Fields()
	if err := normalize(fields, w.id); err != nil {
		return nil, err
	}
	if w.observed != nil {
		live := w.observed.DeepCopy()
		live.SetManagedFields(nil)
		if autoscaled, err := w.isAutoscaled(ctx); err != nil {
			return nil, err
		} else if replicas := object.Get(live.Object, "spec", "replicas"); autoscaled && replicas != nil {
			object.Set(fields, replicas, "spec", "replicas")
		}
		if w.Set.Rules.Retention(w.source) != "" {
			var err error
			if fields, err = w.Set.Rules.Retain(ctx, fields, live.Object); err != nil {
				return nil, err
			}
			// A rule may have copied anything from the live object.
			if err := normalize(fields, w.id); err != nil {
				return nil, err
			}
		}
	}
	object.Set(fields, w.fleet, "metadata", "labels", object.FleetLabel)
	object.Set(fields, w.revision, "metadata", "annotations", object.RevisionAnnotation)
	object.Set(fields, w.source.Digest(), "metadata", "annotations", object.DigestAnnotation)
	return fields, nil
}

// isAutoscaled also knows of an autoscaler that is not in Git, once it has acted.
func (w *write) isAutoscaled(ctx context.Context) (bool, error) {
	if w.autoscaled || !w.setsReplicas || !ownership.Entries(w.observed.GetManagedFields()).ScaledByController() {
		return w.autoscaled, nil
	}
	autoscalers := schema.GroupVersionResource{Group: "autoscaling", Version: "v2", Resource: "horizontalpodautoscalers"}
	list, err := inTime(ctx, func(ctx context.Context) (*unstructured.UnstructuredList, error) {
		return w.client.Objects.Resource(autoscalers).Namespace(w.id.Namespace).List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.Items, func(autoscaler unstructured.Unstructured) bool {
		target, _ := interpret.ScaleTarget(autoscaler.Object)
		// One of ours that is not in the set is about to be pruned.
		return target == w.id && !ownership.Entries(autoscaler.GetManagedFields()).AppliedBy(w.fleet)
	}), nil
}

// normalize makes the small edits without which server-side apply refuses a
// manifest or loses track of it. A round trip through Go's types would also drop
// misspelt fields, and those newer than our libraries.
func normalize(fields object.Fields, id object.ID) error {
	metadata := object.Map(fields, "metadata")
	for _, serverOwned := range []string{"namespace", "resourceVersion", "uid", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink"} {
		delete(metadata, serverOwned)
	}
	if id.Namespace != "" {
		metadata["namespace"] = id.Namespace
	}
	delete(object.Map(metadata, "annotations"), object.LastAppliedByClient)
	// A custom kind without the status subresource keeps its status as ordinary data.
	if id.IsBuiltIn() {
		delete(fields, "status")
	}
	if spec := object.PodSpec(fields); len(object.Maps(spec, "hostAliases")) > 1 {
		spec["hostAliases"] = object.MergeHostAliases(object.Maps(spec, "hostAliases"))
	}
	for _, holder := range interpret.CABundleHolders(fields) {
		// The server refuses a blank placeholder in a CRD.
		if pem, err := base64.StdEncoding.DecodeString(object.String(holder, "caBundle")); err == nil && strings.TrimSpace(string(pem)) == "" {
			delete(holder, "caBundle")
		}
	}
	if id.IsSecret() {
		return foldStringData(fields)
	}
	return nil
}

// foldStringData does what the server would. Left to it, we would own no key of
// data, so would see no edit of one and could remove none.
func foldStringData(secret object.Fields) error {
	for _, field := range []string{"data", "stringData"} {
		if secret[field] != nil && object.Map(secret, field) == nil {
			return refusal(field + " must be a mapping of names to values")
		}
		for key, value := range object.Map(secret, field) {
			if _, isText := value.(string); !isText && value != nil {
				return refusal(field + "." + key + " is not a string; quote it")
			}
		}
	}
	for key := range object.Map(secret, "stringData") {
		object.Set(secret, base64.StdEncoding.EncodeToString([]byte(object.String(secret, "stringData", key))), "data", key)
	}
	delete(secret, "stringData")
	return nil
}
