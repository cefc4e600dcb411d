package render

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetloop/fleetloop/internal/object"
)

// finish checks the final objects, and takes our annotations out of their templates.
func finish(all []object.Object) ([]object.Object, error) {
	var objects []object.Object
	var problems []error
	seen := make(map[object.ID]object.Object, len(all))
	for _, o := range all {
		if first, twice := seen[o.ID.Scoped(true)]; twice {
			// Two bases may well bring the same NodeHosts or rule.
			if first.Digest() != o.Digest() {
				problems = append(problems, problemf(o, "%s defines it too; rename or remove one", first.Origin))
			}
			continue
		}
		seen[o.ID.Scoped(true)] = o
		finished, err := finishOne(o)
		if err != nil {
			problems = append(problems, problemf(o, "%v", err))
		}
		objects = append(objects, finished)
	}
	return objects, errors.Join(problems...)
}

func finishOne(o object.Object) (object.Object, error) {
	if text := o.JSON(); !o.ID.IsSecret() && !strings.Contains(text, object.Prefix) && !strings.Contains(text, sopsCiphertext) && !strings.Contains(text, object.ArgoSyncWaveKey) {
		return o, nil
	}
	fields := o.Fields()
	if fields["sops"] != nil || slices.ContainsFunc(object.SecretValues(fields), func(value string) bool { return strings.Contains(value, sopsCiphertext) }) {
		return o, errors.New("it is encrypted with SOPS, which this version cannot decrypt; take it out of the overlay")
	}
	annotations := object.Strings(fields, "metadata", "annotations")
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if err := checkAnnotation(key, annotations[key]); err != nil {
			return o, fmt.Errorf("the annotation %s %w", key, err)
		}
	}
	for key, value := range fields {
		if key != "metadata" {
			clearTemplates(value)
		}
	}
	return o.With(fields)
}

const sopsCiphertext = "ENC[AES256_GCM,"

// checkAnnotation refuses a near miss: "prune: disable" must not end in a deletion.
func checkAnnotation(key, value string) error {
	oneOf := func(allowed ...string) error {
		if slices.Contains(allowed, value) {
			return nil
		}
		return fmt.Errorf("must be %s, not %q", strings.Join(allowed, " or "), value)
	}
	switch key {
	case object.OrderAnnotation, object.ArgoSyncWaveKey:
		if _, err := strconv.Atoi(strings.TrimSpace(value)); err != nil {
			return fmt.Errorf("must be a whole number, not %q", value)
		}
	case object.PruneAnnotation:
		return oneOf("disabled", "enabled")
	case object.RecreateAnnotation, object.ApplyAnnotation:
		return oneOf("true", "false")
	case object.DriftAnnotation:
		return oneOf(string(object.DriftRepair), string(object.DriftReport), string(object.DriftIgnore))
	case object.HoldAnnotation, object.HoldUntilAnnotation:
		return errors.New("goes on the live object, since no commit could lift it; in Git, use " + object.DriftAnnotation + ": ignore")
	case object.RevisionAnnotation, object.DigestAnnotation:
		// A manifest exported from a cluster has these; they are written over.
	default:
		if strings.HasPrefix(key, object.Prefix) {
			return errors.New("is unknown; use order, prune, recreate, drift or apply")
		}
	}
	return nil
}

// clearTemplates removes what commonAnnotations copies into templates, where a
// change would restart pods.
func clearTemplates(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			clearTemplates(item)
		}
	case object.Fields:
		if annotations := object.Map(value, "metadata", "annotations"); len(annotations) > 0 && value["kind"] == nil {
			maps.DeleteFunc(annotations, func(key string, _ any) bool { return strings.HasPrefix(key, object.Prefix) })
			if metadata := object.Map(value, "metadata"); len(annotations) == 0 {
				if delete(metadata, "annotations"); len(metadata) == 0 {
					delete(value, "metadata")
				}
			}
		}
		for _, child := range value {
			clearTemplates(child)
		}
	}
}
