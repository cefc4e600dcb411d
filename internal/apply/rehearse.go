package apply

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// rehearse tries a new revision without writing, so that one that the server is
// sure to refuse changes nothing on a cluster in service. A lone change is its
// own rehearsal, unless it has been refused before or repairs would precede it.
func (p *pass) rehearse(ctx context.Context) error {
	if !p.isNew() || !p.inService() || len(p.changes)+len(p.suspects) < 2 && p.store.record.RejectedRevision != p.Revision {
		return nil
	}
	err := inParallel(ctx, slices.Collect(maps.Keys(p.changes)), func(ctx context.Context, it *item) error {
		err := it.err
		if err == nil && p.blind[it.id.GroupKind()] == nil && !p.unserved[it.id.GroupKind()] {
			err = (&write{pass: p, item: it, revision: p.Revision, dryRun: true}).run(ctx)
		}
		if p.endsPass(ctx, err) {
			return err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		// What already failed under the claimed revision is no reason to refuse its fix.
		if err != nil && !errors.Is(err, errNeedsCure) && p.isDefinite(it, err) && !p.Unchanged(it.source) {
			p.addFailure(Failure{ID: it.id, Message: describe(it.source, err), Definite: true})
		}
		return nil
	})
	p.result.Rejected = len(p.result.Failures) > 0
	return err
}
