package apply

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/plan"
	"github.com/fleetloop/fleetloop/internal/watch"
)

// Pruning is the deletions that have not happened, and why.
type Pruning struct {
	// Held wait for Token in prune.approve.
	Held Backlog
	// Waiting go by themselves in time. Token releases them too, once none is Held.
	Waiting Backlog
	// Blocked hold objects that must stay. No token releases them.
	Blocked  Backlog
	Token    string
	Failures []Failure
}

// A Backlog is some deletions, sorted, and the reason for the first.
type Backlog struct {
	IDs []object.ID
	Why string
}

func (b *Backlog) add(id object.ID, why string) { b.IDs, b.Why = append(b.IDs, id), cmp.Or(b.Why, why) }

// prune deletes what the inventory lists and the set does not, as far as that is safe.
func (p *pass) prune(ctx context.Context) error {
	doomed := p.doomed()
	if len(doomed) == 0 {
		return nil
	}
	pruning := &p.result.Pruning
	pruning.Held = p.holdBack(doomed)
	doomed = slices.DeleteFunc(doomed, func(id object.ID) bool { return p.isHeld(id) || p.dropIfGone(id) })
	// Never after a failed apply: what is left may be all that works.
	if !p.result.FullyApplied {
		if err := p.removeDeadWebhooks(ctx, doomed, p.result.Failures); err != nil {
			return err
		}
		pruning.Waiting = Backlog{slices.DeleteFunc(doomed, p.dropIfGone), "the commit is not fully applied"}
		return nil
	}
	if err := p.findWaiting(ctx, doomed); err != nil {
		return err
	}
	doomed = slices.DeleteFunc(doomed, func(id object.ID) bool { return p.isHeld(id) || contains(pruning.Waiting.IDs, id) })
	// The tokens must outlive a crash halfway through the set.
	if len(doomed) > 0 && p.inventory.unsaved && slices.ContainsFunc(doomed, p.isReleased) {
		if err := p.store.save(ctx, p.store.record); err != nil {
			return err
		}
	}
	byStage := map[int][]object.ID{}
	for _, id := range doomed {
		byStage[plan.Stage(id)] = append(byStage[plan.Stage(id)], id)
	}
	operatorLeaves := slices.ContainsFunc(doomed, func(id object.ID) bool { return object.PodSpecPath(id) != nil })
	for _, stage := range slices.Backward(slices.Sorted(maps.Keys(byStage))) {
		if p.finalizing != nil && operatorLeaves {
			for _, id := range byStage[stage] {
				p.awaitFinalizers(id, *p.finalizing)
			}
		} else if err := inParallel(ctx, slices.DeleteFunc(byStage[stage], p.mustStay), p.pruneOne); err != nil {
			return err
		}
	}
	return nil
}

// awaitFinalizers keeps what may be the operator, or what it needs, until its resources have gone.
func (p *pass) awaitFinalizers(id, finalizing object.ID) {
	p.finalizing = &finalizing
	p.result.Pruning.Waiting.add(id, fmt.Sprintf("the finalizers of %s have not finished", finalizing))
}

func contains(sorted []object.ID, id object.ID) bool {
	_, found := slices.BinarySearchFunc(sorted, id, object.ID.Compare)
	return found
}

func (p *pass) isHeld(id object.ID) bool { return contains(p.result.Pruning.Held.IDs, id) }

// doomed returns, sorted, the entries that have left Git and have not opted out.
func (p *pass) doomed() []object.ID {
	var ids []object.ID
	for id, e := range p.inventory.entries {
		if !e.left() {
			continue
		}
		live := p.live.Get(id)
		switch {
		case id == object.ID{Kind: "Namespace", Name: p.store.id.Namespace}:
			p.inventory.remove(id) // the record lives there
		case (e.Kept || e.Seal == "") && p.dropIfGone(id):
		case e.Kept || live != nil && live.PruneDisabled:
			p.inventory.edit(id, func(e *entry) { e.Kept = true })
		default:
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, object.ID.Compare)
	return ids
}

// dropIfGone forgets an object that is gone or no longer ours. A kind that is not
// served has no objects; one that cannot be listed may have.
func (p *pass) dropIfGone(id object.ID) bool {
	if p.live.Get(id) != nil || p.blind[id.GroupKind()] != nil {
		return false
	}
	p.inventory.remove(id)
	return true
}

// pruneOne deletes an object if, read afresh, it is still ours and still unwanted.
func (p *pass) pruneOne(ctx context.Context, id object.ID) error {
	p.mu.Lock()
	failure := p.remember(id).failure
	p.mu.Unlock()
	if err := p.blind[id.GroupKind()]; err != nil {
		failure = &Failure{ID: id, Message: fmt.Sprintf("delete %s: %v", id, err)}
	} else if failure == nil || p.Retry {
		failure = nil
		if err := p.tryToPrune(ctx, id); p.endsPass(ctx, err) {
			return err
		} else if err != nil {
			failure = &Failure{ID: id, Message: fmt.Sprintf("delete %s: %v", id, err), Definite: apierrors.IsForbidden(err) || isAdmissionDenial(err)}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.remember(id).failure = failure; failure != nil {
		p.result.Pruning.Failures = append(p.result.Pruning.Failures, *failure)
	}
	return nil
}

func (p *pass) tryToPrune(ctx context.Context, id object.ID) error {
	api := p.endpoint(p.versions(id.GroupKind())[0], id)
	for range maxAttempts {
		found, err := getObject(ctx, api, id.Name)
		if isGone(err) {
			p.forget(id)
			return nil
		} else if err != nil {
			return err
		}
		live := p.live.Observe(found)
		switch {
		case found.GetLabels()[object.FleetLabel] != p.fleet || !live.Applied || p.isWantedUnderAnotherName(id, live):
			p.forget(id)
			return nil
		case live.Hold.Active(p.now) || live.PruneDisabled || live.Terminating && !id.IsBuiltIn():
			p.mu.Lock()
			defer p.mu.Unlock()
			p.result.recheckAt(p.now) // the next pass finds it in the cache, and says so
			return nil
		}
		if err := p.delete(ctx, api, found); !apierrors.IsConflict(err) {
			if err == nil {
				p.notePruned(id, found)
			}
			return err
		}
	}
	return errKeepsChanging
}

// isWantedUnderAnotherName catches one object served under two groups.
func (p *pass) isWantedUnderAnotherName(id object.ID, live *watch.Live) bool {
	return slices.ContainsFunc(p.items, func(it *item) bool {
		if it.id.Name != id.Name {
			return false
		}
		wanted := p.live.Get(it.id)
		return wanted != nil && wanted.UID == live.UID
	})
}

// delete removes exactly the version that was read, and only while our claim stands.
func (p *pass) delete(ctx context.Context, api dynamic.ResourceInterface, found *unstructured.Unstructured) error {
	if err := p.store.confirm(ctx); err != nil {
		return err
	}
	_, err := inTime(ctx, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, api.Delete(ctx, found.GetName(), metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: new(found.GetUID()), ResourceVersion: new(found.GetResourceVersion())},
			PropagationPolicy: new(metav1.DeletePropagationBackground), // a Job's default would orphan its pods
		})
	})
	if isGone(err) {
		return nil
	}
	return err
}

func (p *pass) forget(id object.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inventory.remove(id)
}

// notePruned keeps a custom resource listed while an operator has yet to let it go.
func (p *pass) notePruned(id object.ID, deleted *unstructured.Unstructured) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.result.Changes = append(p.result.Changes, Change{id, Pruned})
	if !id.IsBuiltIn() && len(deleted.GetFinalizers()) > 0 {
		p.awaitFinalizers(id, id)
		return
	}
	p.inventory.remove(id)
	p.live.Forget(id, string(deleted.GetUID()))
}
