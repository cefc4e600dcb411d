package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/ownership"
	"github.com/fleetloop/fleetloop/internal/watch"
)

// maxAttempts bounds the rounds of one write. Each conflict and each cure takes one.
const maxAttempts = 10

var errKeepsChanging = errors.New("it changed each time that it was read; another writer is busy with it")

// A write brings one object to what Git asks, usually in one request.
type write struct {
	*pass
	*item
	revision string
	dryRun   bool

	// observed is the live object, once it has been read; nil if there is none.
	// An apply that follows a read takes fields by force, and only from that version.
	observed *unstructured.Unstructured
	folded   bool
	cured    bool
	nulls    []string // paths to leave out

	reply   *unstructured.Unstructured
	written *watch.Live
	action  Action
}

func (w *write) api() dynamic.ResourceInterface { return w.endpoint(w.resource, w.id) }

func (w *write) run(ctx context.Context) error {
	live := w.live.Get(w.id)
	if live != nil && live.Hold.Active(w.now) {
		return &heldError{live.Hold}
	}
	w.action = Updated
	if live == nil {
		w.action = Created
	}
	mustRead := w.observed == nil && (w.retention != "" || live != nil && live.OwnsReplicas && !w.setsReplicas)
	for range maxAttempts {
		if mustRead {
			if err := w.read(ctx); err != nil {
				return err
			}
		}
		again, err := w.try(ctx)
		if mustRead = apierrors.IsConflict(err); !mustRead && (err != nil || !again) {
			return err
		}
	}
	return errKeepsChanging
}

// try applies once. again says that it changed something so that the next apply can finish the job.
func (w *write) try(ctx context.Context) (again bool, err error) {
	body, err := w.body(ctx)
	if err != nil {
		return false, err
	}
	if handed, err := w.handOverReplicas(ctx, body); handed || err != nil {
		return true, err
	}
	w.reply, err = w.send(ctx, body, ownership.Manager(w.fleet))
	if apierrors.IsInvalid(err) {
		return w.cure(ctx, body, err)
	} else if err != nil || w.dryRun {
		return false, err
	}
	if w.action == Created && len(w.reply.GetManagedFields()) > 1 {
		w.action = Updated // it was there, without our label
	}
	// An equal object is adopted without a conflict, and its old owners would keep any field that Git later drops.
	w.observed, w.written = w.reply, w.live.Observe(w.reply)
	return w.fold(ctx)
}

// read fetches the live object, and refuses one that is not ours to change.
func (w *write) read(ctx context.Context) error {
	cached := w.live.Get(w.id)
	found, err := getObject(ctx, w.api(), w.id.Name)
	if w.observed = nil; apierrors.IsNotFound(err) {
		if cached != nil {
			w.live.Forget(w.id, cached.UID)
		}
		return nil
	} else if err != nil {
		return err
	}
	owner := found.GetLabels()[object.FleetLabel]
	if owner != w.fleet && ownership.Entries(found.GetManagedFields()).AppliedBy(owner) && !w.Adopt {
		return refusal(fmt.Sprintf("it belongs to the fleet %q; take it out of one of the two, or take it over with sync --adopt", owner))
	}
	if hold := w.live.Observe(found).Hold; hold.Active(w.now) {
		return &heldError{hold}
	}
	w.observed = found
	return nil
}

func (w *write) send(ctx context.Context, body object.Fields, manager string) (*unstructured.Unstructured, error) {
	options := metav1.PatchOptions{FieldManager: manager, Force: new(w.observed != nil), FieldValidation: metav1.FieldValidationStrict}
	if w.observed != nil {
		object.Set(body, w.observed.GetResourceVersion(), "metadata", "resourceVersion")
	}
	return w.patch(ctx, types.ApplyPatchType, body, options)
}

func (w *write) patch(ctx context.Context, kind types.PatchType, body object.Fields, options metav1.PatchOptions) (*unstructured.Unstructured, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	if w.dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	return inTime(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		return w.api().Patch(ctx, w.id.Name, kind, text, options)
	})
}

// amend merges change into the version of the object that was read.
func (w *write) amend(ctx context.Context, change object.Fields) error {
	object.Set(change, w.observed.GetResourceVersion(), "metadata", "resourceVersion")
	amended, err := w.patch(ctx, types.MergePatchType, change, metav1.PatchOptions{FieldManager: ownership.Helper})
	if err == nil {
		w.observed = amended
	}
	return err
}

// foldable returns the observed object's entries with other deployers' folded into ours, or nil.
// Where drift is tolerated, that is done once, on adoption, and hand-made additions then stay.
func (w *write) foldable() (ownership.Entries, error) {
	w.mu.Lock()
	adopted := w.inventory.entries[w.id].Seal != ""
	w.mu.Unlock()
	if w.observed == nil || adopted && w.driftMode(w.item) != object.DriftRepair {
		return nil, nil
	}
	return ownership.Entries(w.observed.GetManagedFields()).Fold(w.fleet, w.observed.GetAPIVersion(), !adopted)
}

func (w *write) fold(ctx context.Context) (changed bool, err error) {
	entries, err := w.foldable()
	if entries == nil || w.folded {
		return false, err
	}
	err = w.amend(ctx, object.Fields{"metadata": object.Fields{"managedFields": entries}})
	w.folded = err == nil
	return true, err
}

// handOverReplicas gives spec.replicas a second owner just before we stop
// applying it. With no owner left, the server would reset it to 1.
func (w *write) handOverReplicas(ctx context.Context, body object.Fields) (handed bool, err error) {
	if w.dryRun || w.observed == nil || object.Get(body, "spec", "replicas") != nil {
		return false, nil
	}
	entries := ownership.Entries(w.observed.GetManagedFields())
	if !entries.OwnsReplicasAlone(w.fleet) {
		return false, nil
	}
	share := object.Fields{
		"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": object.Fields{"name": w.id.Name},
		"spec": object.Fields{"replicas": object.Get(w.observed.Object, "spec", "replicas")},
	}
	shared, err := w.send(ctx, share, ownership.Handover)
	if err == nil {
		w.observed = shared
	}
	return true, err
}
