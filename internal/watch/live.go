package watch

import (
	"encoding/json"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/ownership"
)

// Live is the little that is kept of an object in the cluster. It is never modified.
type Live struct {
	UID, ResourceVersion string
	Digest, Revision     string // our annotations
	Seal                 string
	Labels               string // as a selector is written

	Applied       bool // by this fleet
	OwnsReplicas  bool
	PruneDisabled bool
	Terminating   bool
	Hold          *object.Hold
	// Trace lets a later version show a change that left no sign in the metadata, such
	// as a reordered list. It is empty for a kind whose generation does that.
	Trace string
	// Unexplained is set once the watch has seen such a change. The next reply from the server clears it.
	Unexplained bool

	// Body is the object as JSON, if its kind is followed with bodies.
	Body []byte
}

// Summarize reduces an object from a list, a watch or a reply.
func Summarize(meta metav1.Object, fleet string, withBody bool) *Live {
	annotations, entries := meta.GetAnnotations(), ownership.Entries(meta.GetManagedFields())
	live := &Live{
		UID: string(meta.GetUID()), ResourceVersion: meta.GetResourceVersion(),
		Digest: annotations[object.DigestAnnotation], Revision: annotations[object.RevisionAnnotation],
		Seal: ownership.Seal(meta, fleet), Labels: labels.Set(meta.GetLabels()).String(),
		Applied: entries.AppliedBy(fleet), OwnsReplicas: entries.OwnsReplicas(fleet),
		PruneDisabled: object.PruneDisabled(meta.GetLabels(), annotations),
		Terminating:   meta.GetDeletionTimestamp() != nil, Hold: object.HoldOf(annotations),
	}
	if meta.GetGeneration() == 0 {
		live.Trace = entries.Digest() + "@" + live.ResourceVersion
	}
	if whole, ok := meta.(*unstructured.Unstructured); ok && withBody {
		live.Body, _ = json.Marshal(trim(whole.Object)) // it was decoded from JSON
	}
	return live
}

// ChangedSilently reports whether the object has changed since it had that
// trace, with no manager to account for it.
func (l *Live) ChangedSilently(trace string) bool {
	entries, _, _ := strings.Cut(trace, "@")
	return l.Unexplained || l.Trace != trace && strings.HasPrefix(l.Trace, entries+"@")
}

// trim drops the large parts that say nothing about health, without changing fields.
func trim(fields object.Fields) object.Fields {
	fields = maps.Clone(fields)
	metadata := maps.Clone(object.Map(fields, "metadata"))
	delete(metadata, "managedFields")
	fields["metadata"] = metadata
	if object.IDOf(fields).IsCRD() {
		spec := maps.Clone(object.Map(fields, "spec"))
		delete(spec, "versions")
		fields["spec"] = spec
	}
	return fields
}

// matters reports whether a pass could come out differently now that l has followed before.
func (l *Live) matters(before *Live) bool {
	return before == nil || l.Body != nil || l.Unexplained || l.Seal != before.Seal || l.Terminating != before.Terminating ||
		l.PruneDisabled != before.PruneDisabled || (l.Hold == nil) != (before.Hold == nil) || l.Hold != nil && *l.Hold != *before.Hold
}

// notNewer reports whether version a is known to be no later than b. An
// aggregated API's versions need not be numbers, and then nothing is known.
func notNewer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return a == b || err == nil && order <= 0
}
