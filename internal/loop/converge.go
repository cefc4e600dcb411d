package loop

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/internal/status"
)

var errNotInCommit = errors.New("the cluster is not in that commit")

// rendered is a commit's set for one cluster, or why there is none.
type rendered struct {
	set    *render.Set
	err    error
	reason status.Reason
}

// A rejection is why a commit changed nothing.
type rejection struct {
	revision string
	reason   status.Reason
	causes   []string
	lasting  bool // until the next commit
}

// converge applies the commit. If that is refused, it repairs the cluster to the commit that it has.
func (w *worker) converge(ctx context.Context, job assignment, record status.Record, target *commit, retry bool) (Outcome, error) {
	began := time.Now()
	defer w.dropRendersBut(target.Commit, record.ClaimedRevision)
	want := apply.Want{
		Drift: job.cluster.Drift, Budget: job.cluster.Budget, Retry: retry, Adopt: w.loop.Adopt,
		Full: !record.VerifiedAt.IsZero() && !began.Before(job.fleet.Resync.Next(w.name, record.VerifiedAt)),
	}
	s := story{record: record, lastDrift: &w.lastDrift}
	if w.rejection.revision != target.Commit || retry && !w.rejection.lasting {
		var err error
		if w.rejection, err = w.tryCommit(ctx, &s, want, target); err != nil {
			return s.outcome, err
		}
	}
	if w.rejection.revision != "" {
		if err := w.repairClaimed(ctx, &s, want); err != nil {
			return s.outcome, err
		}
	}
	if s.checked && (want.Full || record.VerifiedAt.IsZero()) {
		s.record.VerifiedAt = began
	}
	outcome := s.conclude(w.rejection)
	if s.checked {
		outcome.recheckAt = earliest(outcome.recheckAt, job.fleet.Resync.Next(w.name, s.record.VerifiedAt.Truncate(time.Second)))
	}
	return outcome, nil
}

func (w *worker) tryCommit(ctx context.Context, s *story, want apply.Want, target *commit) (rejection, error) {
	r := w.render(ctx, target.Commit, target, want.Retry)
	if r.err != nil {
		return rejection{revision: target.Commit, reason: r.reason, causes: messagesOf(r.err), lasting: isLasting(r.err)}, ctx.Err()
	}
	want.Set, want.Revision, want.Unchanged = r.set, target.Commit, w.unchangedSince(ctx, s.record.ClaimedRevision)
	want.Claim = s.record
	want.Claim.ClaimedRevision, want.Claim.Phase, want.Claim.Reason = target.Commit, status.Progressing, status.Applying
	want.Claim.Message = "applying " + status.Short(target.Commit)
	if w.loop.Progress != nil {
		want.Progress = func(done, total int) { w.loop.Progress(w.name, done, total) }
	}
	result, err := w.link.cluster.Apply(ctx, want)
	s.collect(result)
	if err != nil {
		return rejection{}, err
	} else if result.Rejected {
		return rejection{revision: target.Commit, reason: status.Rejected, causes: failureMessages(result.Failures)}, nil
	}
	s.applied(target.Commit, result)
	return rejection{}, nil
}

// repairClaimed writes and deletes nothing if the claimed commit can no longer be rendered.
func (w *worker) repairClaimed(ctx context.Context, s *story, want apply.Want) error {
	claimed := s.record.ClaimedRevision
	if claimed == "" {
		return nil
	}
	r := w.render(ctx, claimed, nil, want.Retry)
	if r.err != nil {
		s.aside = fmt.Sprintf("nothing is repaired, because %s cannot be rendered either (%s)", status.Short(claimed), firstOf(messagesOf(r.err)))
		return ctx.Err()
	}
	want.Set, want.Revision, want.RepairOnly = r.set, claimed, true
	result, err := w.link.cluster.Apply(ctx, want)
	s.collect(result)
	if err == nil {
		s.repaired(result)
	}
	return err
}

// render remembers its answer. at may be nil, and is then loaded if need be.
func (w *worker) render(ctx context.Context, revision string, at *commit, retry bool) rendered {
	r, known := w.renders[revision]
	if known && (r.err == nil || !retry || isLasting(r.err)) {
		return r
	}
	r = rendered{reason: status.InvalidConfig}
	if at == nil {
		at, r.err = w.loop.commits.at(revision)
	}
	if r.err == nil {
		cluster, err := at.cluster(w.name)
		if r.err = err; err == nil {
			r.set, r.err = w.loop.Renderer.Render(ctx, at.tree, cluster)
			r.reason = status.RenderFailed
		}
	}
	w.renders[revision] = r
	return r
}

func (w *worker) dropRendersBut(target, claimed string) {
	maps.DeleteFunc(w.renders, func(revision string, _ rendered) bool { return revision != target && revision != claimed })
}

func isLasting(err error) bool {
	var problem *document.Problem
	return errors.As(err, &problem)
}

// unchangedSince renders the claimed commit only if the applier asks.
func (w *worker) unchangedSince(ctx context.Context, claimed string) func(object.Object) bool {
	digests := sync.OnceValue(func() map[string]bool {
		known := map[string]bool{}
		if r := w.render(ctx, claimed, nil, false); r.err == nil {
			for _, o := range r.set.Objects {
				known[o.Digest()] = true
			}
		}
		return known
	})
	return func(o object.Object) bool { return digests()[o.Digest()] }
}
