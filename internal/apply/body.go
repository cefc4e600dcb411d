package apply

import (
	"context"
	"encoding/base64"
	"fmt"
	"reflect"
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
	dropNulls(fields, "", w.nulls)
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
	for _, container := range object.Containers(object.PodSpec(fields)) {
		dropOverridden(container)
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

// dropOverridden removes the repeats in a container that have no effect on the pod,
// and that server-side apply refuses: an equal port, and a variable that is set again.
func dropOverridden(container object.Fields) {
	drop := func(field string, overridden func(item object.Fields, later []object.Fields) bool) {
		items := object.Maps(container, field)
		var kept []any
		for i, item := range items {
			if !overridden(item, items[i+1:]) {
				kept = append(kept, item)
			}
		}
		if len(kept) < len(items) {
			container[field] = kept
		}
	}
	drop("ports", func(port object.Fields, later []object.Fields) bool {
		return slices.ContainsFunc(later, func(other object.Fields) bool { return reflect.DeepEqual(port, other) })
	})
	drop("env", func(variable object.Fields, later []object.Fields) bool {
		name := object.String(variable, "name")
		for _, other := range later {
			if strings.Contains(object.String(other, "value"), "$("+name+")") {
				return false
			} else if object.String(other, "name") == name {
				return true
			}
		}
		return false
	})
}

// dropNulls removes the nulls at paths, written as the server writes them, and reports whether there were any.
func dropNulls(value any, at string, paths []string) (dropped bool) {
	if len(paths) == 0 {
		return false
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			dropped = dropNulls(item, fmt.Sprintf("%s[%d]", at, i), paths) || dropped
		}
	case object.Fields:
		for key, child := range value {
			if path := strings.TrimPrefix(at+"."+key, "."); child == nil && slices.Contains(paths, path) {
				delete(value, key)
				dropped = true
			} else {
				dropped = dropNulls(child, path, paths) || dropped
			}
		}
	}
	return dropped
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
