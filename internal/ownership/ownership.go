// Package ownership reads and rewrites an object's managedFields: who set what,
// which of it was added by hand, and whether any of ours has been touched.
package ownership

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

const (
	managerPrefix = "fleetloop/"
	// unknownPast is given all the fields of an object that had no entries.
	unknownPast = "before-first-apply"
)

// Our field managers beside each fleet's own.
const (
	// Helper makes the patches that clear the way for an apply.
	Helper = "fleetloop"
	// Handover keeps spec.replicas when it leaves Git.
	Handover = "fleetloop-handover"
	// Status writes the status ConfigMap and its namespace.
	Status = "fleetloop-status"
)

// Manager is the field manager that a fleet applies as.
func Manager(fleet string) string { return managerPrefix + fleet }

// Entries are an object's managedFields.
type Entries []metav1.ManagedFieldsEntry

// ours returns the index of the fleet's apply entry, or -1.
func (e Entries) ours(fleet string) int {
	return slices.IndexFunc(e, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == Manager(fleet) && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
	})
}

// AppliedBy reports whether the fleet has applied the object. A label alone does
// not show that: operators copy labels to their children.
func (e Entries) AppliedBy(fleet string) bool { return e.ours(fleet) >= 0 }

// Owned returns the fields that the fleet's applies own.
func (e Entries) Owned(fleet string) *fieldpath.Set {
	if i := e.ours(fleet); i >= 0 {
		return fieldsOf(e[i])
	}
	return fieldpath.NewSet()
}

// OwnsReplicasAlone reports whether spec.replicas would be reset if the fleet stopped applying it.
func (e Entries) OwnsReplicasAlone(fleet string) bool {
	return e.OwnsReplicas(fleet) && !slices.ContainsFunc(e, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != Manager(fleet) && fieldsOf(entry).Has(replicas())
	})
}

// LatestOther returns the manager other than the fleet that wrote last, if there is one.
func (e Entries) LatestOther(fleet string) []string {
	var latest *metav1.ManagedFieldsEntry
	for i, entry := range e {
		if entry.Manager != Manager(fleet) && entry.Subresource != "status" && (latest == nil || latest.Time.Before(entry.Time)) {
			latest = &e[i]
		}
	}
	if latest == nil {
		return nil
	}
	return []string{latest.Manager}
}

// OwnsReplicas reports whether the fleet applies spec.replicas.
func (e Entries) OwnsReplicas(fleet string) bool {
	i := e.ours(fleet)
	return i >= 0 && bytes.Contains(rawFields(e[i]), []byte(`"f:replicas"`)) && fieldsOf(e[i]).Has(replicas())
}

// ScaledByController reports whether the last change of spec.replicas may be an autoscaler's.
func (e Entries) ScaledByController() bool {
	return slices.ContainsFunc(e, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "scale" && !IsByHand(entry.Manager)
	})
}

// Seal sums up all in the metadata that changes when a field of ours does, or
// when one is added by hand. An equal seal means that there is no drift; a
// different one means only that there may be.
func Seal(meta metav1.Object, fleet string) string {
	hash := sha256.New()
	fmt.Fprintln(hash, meta.GetUID(), meta.GetGeneration())
	for _, entry := range meta.GetManagedFields() {
		if entry.Manager == Manager(fleet) || isHandMade(entry) {
			writeEntry(hash, entry)
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// Digest changes when any manager's entry does.
func (e Entries) Digest() string {
	hash := sha256.New()
	for _, entry := range e {
		writeEntry(hash, entry)
	}
	return hex.EncodeToString(hash.Sum(nil)[:4])
}

func writeEntry(hash io.Writer, entry metav1.ManagedFieldsEntry) {
	// The same fields arrive in another order from a list than from a write.
	var fields map[string]any
	_ = json.Unmarshal(rawFields(entry), &fields) // the server wrote it
	var at int64
	if entry.Time != nil {
		at = entry.Time.Unix()
	}
	fmt.Fprintln(hash, entry.Manager, entry.Operation, at, fields)
}

// IsByHand reports whether a manager is a person at kubectl.
func IsByHand(manager string) bool {
	return manager == "kubectl" || strings.HasPrefix(manager, "kubectl-")
}

// isHandMade reports whether an entry's fields are ours to remove if Git does not have them.
func isHandMade(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && (IsByHand(entry.Manager) || strings.HasPrefix(entry.Manager, managerPrefix) || entry.Manager == Helper || entry.Manager == unknownPast)
}

// isFormerDeployer finds the tools whose place we take when we adopt an object.
// After that they are controllers like any other: Argo CD writes to its own Applications.
func isFormerDeployer(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && slices.Contains([]string{"helm", "kustomize-controller", "helm-controller", "argocd-controller", "argocd-application-controller"}, entry.Manager)
}

func rawFields(entry metav1.ManagedFieldsEntry) []byte { return entry.FieldsV1.GetRawBytes() }

func fieldsOf(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	set := fieldpath.NewSet()
	if set.FromJSON(bytes.NewReader(rawFields(entry))) != nil {
		return fieldpath.NewSet() // an entry that cannot be read owns nothing that we act on
	}
	return set
}

func replicas() fieldpath.Path { return fieldpath.MakePathOrDie("spec", "replicas") }
