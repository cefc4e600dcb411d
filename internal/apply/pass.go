package apply

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/watch"
)

// A pass is one look at the cluster, and whatever follows from it.
type pass struct {
	*Cluster
	Want
	*desired
	inventory *inventory
	now       time.Time
	result    Result

	// blind holds the kinds that could not be listed, and why.
	blind map[schema.GroupKind]error
	// unserved holds the kinds whose CRD has yet to take effect.
	unserved map[schema.GroupKind]bool

	changes  map[*item]bool // what the revision has yet to write
	suspects map[*item]bool // what may have drifted
	failed   map[object.ID]bool
	// unwritten counts the revision's objects that wait for a hold, a failed object or a lower group.
	unwritten int
	// before is the inventory as it was, if this pass claimed a new revision.
	before    *inventory
	confirmed bool
	// finalizing is a pruned custom resource that still waits for its finalizers.
	finalizing *object.ID
	done       int
}

// Apply makes one pass; call [Cluster.Record] before it and [Cluster.Save] after.
// It never waits for health: the result says what is awaited, and a watch calls
// for the next pass. Trouble with single objects is in the result. An error is
// [ErrStale], or concerns the whole cluster.
func (c *Cluster) Apply(ctx context.Context, want Want) (Result, error) {
	d, err := c.prepare(ctx, want)
	if err != nil {
		return Result{}, err
	}
	p := &pass{Cluster: c, Want: want, desired: d, inventory: &c.store.inventory, now: time.Now(), failed: map[object.ID]bool{}}
	err = p.run(ctx)
	p.sortResult()
	if errors.Is(err, ErrStale) {
		c.store.loaded = false
	}
	return p.result, err
}

func (p *pass) run(ctx context.Context) error {
	if err := p.observe(ctx); err != nil {
		return err
	}
	p.classify(ctx)
	if err := p.rehearse(ctx); err != nil || p.result.Rejected {
		return err
	}
	if err := p.claim(ctx); err != nil {
		return errors.Join(err, p.unblockClaim(ctx, err))
	}
	if err := p.writeInOrder(ctx); err != nil {
		return err
	}
	if p.withdrawIfRejected() {
		return nil
	}
	p.result.FullyApplied = p.unwritten == 0 && !p.anyChange(func(it *item) bool { return p.failed[it.id] })
	p.assessHealth(ctx)
	if p.RepairOnly {
		return nil
	}
	return p.prune(ctx)
}

// isNew reports whether the pass is for another revision than the one claimed.
func (p *pass) isNew() bool { return p.Revision != p.store.record.ClaimedRevision }

// inService reports whether the cluster has a whole revision to lose.
func (p *pass) inService() bool { return p.store.record.AppliedRevision != "" }

// classify sorts the items into changes, suspects, and those that need no request.
func (p *pass) classify(ctx context.Context) {
	p.changes, p.suspects = map[*item]bool{}, map[*item]bool{}
	for _, it := range p.items {
		live := p.live.Get(it.id)
		e, listed := p.inventory.entries[it.id]
		sealed := live != nil && e.Seal == it.seal(live)
		switch {
		case live != nil && live.Hold.Active(p.now):
			p.hold(it.id, live.Hold)
			p.changes[it] = live.Digest != it.source.Digest()
		case live != nil && live.Terminating && (!listed || e.Pending || e.left()), e.Pending && e.Seal == "":
			p.changes[it] = true // it came back while it was being pruned, or its adoption was cut short
		case live != nil && live.Digest == it.source.Digest() && (listed || live.Applied):
			p.suspects[it] = p.Full || !sealed || live.ChangedSilently(e.Trace)
		case !listed || e.Pending || e.left() || sealed || p.isNew() && !p.Unchanged(it.source):
			p.changes[it] = true
		default:
			p.suspects[it] = live != nil || !it.expires || !p.hasEnded(ctx, it)
		}
		if p.driftMode(it) == object.DriftIgnore || live != nil && live.Terminating {
			p.suspects[it] = false
		}
		if m := p.memory[it.id]; m != nil && !p.suspects[it] {
			m.drift = nil
		}
	}
	for _, set := range []map[*item]bool{p.changes, p.suspects} {
		maps.DeleteFunc(set, func(_ *item, member bool) bool { return !member })
	}
	if p.RepairOnly {
		clear(p.changes)
	}
}

// seal also covers the rules, since under others the same live object may be drift.
func (it *item) seal(live *watch.Live) string { return live.Seal + it.retention }

// claim brings the inventory up to the set, and saves it before anything is written or deleted.
func (p *pass) claim(ctx context.Context) error {
	if p.RepairOnly {
		return nil
	}
	before, sequence := *p.inventory, p.inventory.sequence+1
	if p.isNew() {
		before = p.inventory.clone()
	}
	widened := p.markDepartures(sequence)
	for _, it := range p.items {
		if !it.mapped() {
			continue // its ID is not known; nothing of it can have been made
		}
		e := p.inventory.entries[it.id]
		e.LeftAt, e.Of, e.Token, e.Kept, e.Generated = 0, 0, "", false, it.source.Generated
		if p.changes[it] && (!e.Pending || p.isNew()) {
			e.Pending, e.ChangedAt, e.Finished, widened = true, sequence, "", true
		} else if live := p.live.Get(it.id); !p.changes[it] && live != nil && (e.Pending || e.Revision == "") {
			e.Pending, e.Revision = false, live.Revision // written by a pass that did not live to say so
		}
		p.inventory.set(it.id, e)
	}
	if !widened {
		return nil
	}
	record := p.store.record
	if p.isNew() {
		record, p.before = p.Claim, &before
	}
	p.inventory.sequence = sequence
	if err := p.store.save(ctx, record); err != nil {
		return err
	}
	p.confirmed = true
	return nil
}

func (p *pass) markDepartures(sequence int) (found bool) {
	size := 0
	for _, e := range p.inventory.entries {
		if !e.left() {
			size++
		}
	}
	for id, e := range p.inventory.entries {
		if !e.left() && p.find(id) == nil {
			e.LeftAt, e.Of, found = sequence, size, true
			p.inventory.set(id, e)
		}
	}
	return found
}

// withdrawIfRejected gives up the claim of a revision that the server refused
// before any of it was written, so that the cluster stays with the one it had.
func (p *pass) withdrawIfRejected() bool {
	wrote := slices.ContainsFunc(p.result.Changes, func(c Change) bool { return c.Action != Repaired })
	refused := slices.ContainsFunc(p.result.Failures, func(f Failure) bool { return f.Definite && p.changes[p.byID[f.ID]] })
	unsure := slices.ContainsFunc(p.result.Failures, func(f Failure) bool { return !f.Definite && p.changes[p.byID[f.ID]] })
	if p.before != nil && p.inService() && refused && !unsure && !wrote {
		*p.inventory, p.result.Rejected = *p.before, true
	}
	return p.result.Rejected
}

// writeInOrder goes through the stages. Changes stop at a group whose
// predecessors are not healthy; repair does not.
func (p *pass) writeInOrder(ctx context.Context) error {
	for start, end := 0, 0; start < len(p.items); start = end {
		rank := p.items[start].rank
		for end < len(p.items) && p.items[end].rank == rank {
			end++
		}
		if start > 0 && rank.Group != p.items[start-1].rank.Group && p.result.Gate == nil && slices.ContainsFunc(p.items[start:], func(it *item) bool { return p.changes[it] }) {
			p.result.Gate = p.firstAilment(ctx, p.items[:start])
		}
		var due []*item
		for _, it := range p.items[start:end] {
			if p.isDue(it) {
				due = append(due, it)
			}
		}
		if len(due) == 0 {
			continue
		}
		// What looks like drift may be the work of a writer with a later claim.
		if !p.confirmed {
			if err := p.store.confirm(ctx); err != nil {
				return err
			}
			p.confirmed = true
		}
		if err := p.awaitKinds(ctx, due); err != nil {
			return err
		}
		if err := inParallel(ctx, due, p.settle); err != nil {
			return err
		}
	}
	return nil
}

// isDue reports whether an item needs requests now, and accounts for one that must wait.
func (p *pass) isDue(it *item) bool {
	if !p.changes[it] && !p.suspects[it] {
		return false
	}
	live, m := p.live.Get(it.id), p.remember(it.id)
	switch {
	case p.changes[it] && (p.result.Gate != nil || live != nil && (live.Terminating || live.Hold.Active(p.now))):
		p.unwritten++
	case p.changes[it] && slices.ContainsFunc(it.needs, func(need *item) bool { return p.failed[need.id] && p.changes[need] }):
		p.unwritten++
		p.failed[it.id] = true
	case it.err != nil:
		p.fail(it, it.err)
	case p.blind[it.id.GroupKind()] != nil:
		p.fail(it, p.blind[it.id.GroupKind()])
	case m.failure != nil && m.failed == it.attempt(live) && !p.Retry:
		p.addFailure(*m.failure)
	case p.suspects[it] && p.isKnownDrift(it, live, m):
	default:
		return true
	}
	return false
}

// attempt identifies a write, so that one that failed is not repeated at every event.
func (it *item) attempt(live *watch.Live) string {
	if live == nil {
		return it.source.Digest()
	}
	return it.source.Digest() + it.seal(live)
}

// settle writes a change or judges a suspect. It returns only errors that end the pass.
func (p *pass) settle(ctx context.Context, it *item) error {
	err := p.blind[it.id.GroupKind()]
	if err == nil && p.changes[it] {
		err = p.change(ctx, it)
	} else if err == nil {
		err = p.judge(ctx, it)
	}
	if p.endsPass(ctx, err) {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var held *heldError
	p.remember(it.id).failure = nil
	if errors.As(err, &held) {
		p.hold(it.id, held.hold)
		if p.changes[it] {
			p.unwritten++
		}
	} else if err != nil {
		p.fail(it, err)
		if p.suspects[it] {
			p.inventory.edit(it.id, func(e *entry) { e.Seal = broken })
		}
	}
	if p.changes[it] && p.Progress != nil {
		p.done++
		p.Progress(p.done, len(p.changes))
	}
	return nil
}

func (p *pass) change(ctx context.Context, it *item) error {
	w := &write{pass: p, item: it, revision: p.Revision}
	if err := w.run(ctx); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inventory.edit(it.id, func(e *entry) {
		e.Pending, e.Revision, e.Seal, e.Trace = false, p.Revision, it.seal(w.written), w.written.Trace
	})
	p.result.Changes = append(p.result.Changes, Change{it.id, w.action})
	return nil
}

func (p *pass) endsPass(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || errors.Is(err, ErrStale) || p.client.Unreachable(err) != nil)
}

func (p *pass) hold(id object.ID, hold *object.Hold) {
	p.result.Held = append(p.result.Held, HeldObject{id, hold})
	p.result.recheckAt(hold.Until)
}

func (p *pass) sortResult() {
	r := &p.result
	slices.SortFunc(r.Changes, func(a, b Change) int { return a.ID.Compare(b.ID) })
	slices.SortFunc(r.Held, func(a, b HeldObject) int { return a.ID.Compare(b.ID) })
	for _, drifts := range [][]Drift{r.NewDrift, r.Unrepaired} {
		slices.SortFunc(drifts, func(a, b Drift) int { return a.ID.Compare(b.ID) })
	}
	for _, failures := range [][]Failure{r.Failures, r.Pruning.Failures} {
		slices.SortFunc(failures, compareFailures)
	}
}
