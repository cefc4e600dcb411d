package ownership

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/fleetloop/fleetloop/internal/object"
)

// Fold moves what kubectl owns, and when adopting what former deployers own, into
// the fleet's entry, so that the next apply removes whatever of it Git does not
// have. It returns nil if there is nothing to move.
func (e Entries) Fold(fleet, apiVersion string, adopting bool) (Entries, error) {
	mine := e.ours(fleet)
	owned, moved := e.Owned(fleet), false
	var folded Entries
	for i, entry := range e {
		if i == mine {
			continue
		}
		if isHandMade(entry) || adopting && isFormerDeployer(entry) {
			fields := fieldsOf(entry)
			movable := movableFields(fields, owned)
			if rest := fields.Difference(movable); !movable.Empty() {
				owned, moved = owned.Union(movable), true
				if rest.Empty() {
					continue
				} else if err := setFields(&entry, rest); err != nil {
					return nil, err
				}
			}
		}
		folded = append(folded, entry)
	}
	if !moved {
		return nil, nil
	}
	entry := metav1.ManagedFieldsEntry{Manager: Manager(fleet), Operation: metav1.ManagedFieldsOperationApply, APIVersion: apiVersion, FieldsType: "FieldsV1"}
	if mine >= 0 {
		entry = e[mine]
	}
	err := setFields(&entry, owned)
	return append(folded, entry), err
}

func setFields(entry *metav1.ManagedFieldsEntry, fields *fieldpath.Set) error {
	text, err := fields.ToJSON()
	entry.FieldsV1 = metav1.NewFieldsV1(string(text))
	return err
}

// movableFields leaves out the spared fields that we do not apply ourselves, and
// the maps that hold them.
func movableFields(fields, owned *fieldpath.Set) *fieldpath.Set {
	spared := fieldpath.NewSet()
	for path := range fields.All() {
		if isSpared(path.String()) && !owned.Has(path) {
			for n := range path {
				spared.Insert(path[:n+1].Copy())
			}
		}
	}
	return fields.Difference(spared)
}

// isSpared names what may be set by hand without being drift: because it asks
// something of us, because removing it would restart or delete something, or
// because leaving it out of Git hands it to the cluster.
func isSpared(path string) bool {
	for _, key := range []string{
		object.HoldAnnotation, object.HoldUntilAnnotation, object.PruneAnnotation, object.FluxPruneKey,
		object.ArgoSyncOptionsKey, object.HelmResourcePolicy, "kubectl.kubernetes.io/restartedAt", "caBundle",
	} {
		if strings.HasSuffix(path, "."+key) {
			return true
		}
	}
	for _, field := range []string{
		".metadata.finalizers", ".metadata.ownerReferences", ".status", ".operation",
		".spec.replicas", ".spec.volumeName", ".spec.claimRef", ".spec.storageClassName",
	} {
		if rest, ok := strings.CutPrefix(path, field); ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return true
		}
	}
	return false
}

// A Blame is some fields of a live object, and who set them when.
type Blame struct {
	Fields   []string
	Managers []string
	At       time.Time
}

func (b *Blame) add(entry metav1.ManagedFieldsEntry) {
	if !slices.Contains(b.Managers, entry.Manager) {
		b.Managers = append(b.Managers, entry.Manager)
	}
	if entry.Time != nil && entry.Time.After(b.At) {
		b.At = entry.Time.Time
	}
}

// Blame finds the fields that were added by hand, and the managers that added
// them or took fields from us. wanted is what the fleet would own after an apply.
func (e Entries) Blame(fleet string, wanted *fieldpath.Set) Blame {
	var blame Blame
	lost := wanted.Difference(e.Owned(fleet)).Leaves()
	// An object has no entries only because someone wiped them; the next write then claims it all.
	for i, entry := range e {
		if i == e.ours(fleet) || entry.Subresource == "status" || entry.Manager == unknownPast {
			continue
		}
		fields := fieldsOf(entry)
		if !fields.Intersection(lost).Empty() {
			blame.add(entry)
		}
		if !isHandMade(entry) {
			continue
		}
		for _, path := range outermost(movableFields(fields, wanted).Difference(wanted), fields, wanted) {
			blame.Fields = append(blame.Fields, path)
			blame.add(entry)
		}
	}
	return blame
}

// outermost names an added list item once, and an added map by its keys.
func outermost(added, all, wanted *fieldpath.Set) []string {
	// A map that someone created is no addition if all that it holds is ours or spared.
	leaves := all.Union(wanted).Leaves()
	var paths []string
	for path := range added.All() {
		if !leaves.Has(path) {
			continue
		}
		end := len(path)
		for n := range path {
			if path[n].FieldName == nil && added.Has(path[:n+1]) {
				end = n + 1
				break
			}
		}
		paths = append(paths, strings.ReplaceAll(strings.TrimPrefix(path[:end].String(), "."), `"`, ""))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
