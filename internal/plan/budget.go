package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/object"
)

// A Deletion is an object that has left Git.
type Deletion struct {
	ID object.ID
	// Superseded is set on a generated object that another with a new hash replaces.
	Superseded bool
	// Of is how many objects the cluster had when this one left.
	Of int
}

// Held returns the deletions that the budget holds back, and why. empty says
// that the cluster's render has no objects.
func Held(deletions []Deletion, empty bool, budget fleet.Budget) (held []object.ID, why string) {
	var counted, protected []object.ID
	var kinds []string
	of := 0
	for _, d := range deletions {
		if d.Superseded {
			continue
		}
		counted = append(counted, d.ID)
		// The smallest size, so that later additions do not release what is held.
		if of == 0 || d.Of < of {
			of = d.Of
		}
		if budget.Protects(d.ID) {
			protected, kinds = append(protected, d.ID), append(kinds, d.ID.Kind)
		}
	}
	switch {
	case len(counted) == 0:
		return nil, ""
	case empty:
		return counted, "the overlay renders no objects"
	case len(counted) > budget.MaxObjects && len(counted)*100 > budget.MaxPercent*of:
		return counted, fmt.Sprintf("%d of %d objects is over the budget of %d objects and %d%%", len(counted), max(of, len(counted)), budget.MaxObjects, budget.MaxPercent)
	case protected == nil:
		return nil, ""
	}
	slices.Sort(kinds)
	return protected, "prune.protect lists " + strings.Join(slices.Compact(kinds), " and ")
}

// Token names one exact set of objects, the same on every cluster.
func Token(ids []object.ID) string {
	hash := sha256.New()
	for _, id := range slices.SortedFunc(slices.Values(ids), object.ID.Compare) {
		fmt.Fprintf(hash, "%s\x00%s\x00%s\x00%s\n", id.Group, id.Kind, id.Namespace, id.Name)
	}
	return hex.EncodeToString(hash.Sum(nil)[:4])
}

// Approved reports whether an approval that has not expired has token.
func Approved(token string, budget fleet.Budget, now time.Time) bool {
	return slices.ContainsFunc(budget.Approvals, func(a fleet.Approval) bool { return a.Token == token && now.Before(a.Until) })
}

// Stem is a generated object's identity without the hash in its name.
func Stem(id object.ID) object.ID {
	id.Name = id.Name[:strings.LastIndex(id.Name, "-")+1]
	return id
}
