package loop

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/rollout"
	"github.com/fleetloop/fleetloop/internal/status"
)

// pass brings one cluster as near to its commit as it can get now. It goes by
// the present state and not by events, so an extra pass does no harm. The error
// is for the caller's timing only: the outcome tells the story.
func (w *worker) pass(ctx context.Context, job assignment, retry bool) (Outcome, error) {
	if job.cluster == nil {
		_, err := job.head.cluster(w.name)
		return w.unsaved(job, status.Failed, status.InvalidConfig, err), nil
	}
	if err := w.connect(job); err != nil {
		outcome := w.unsaved(job, status.Unreachable, status.ConnectionFailed, err)
		outcome.retry = true
		return outcome, nil
	}
	record, err := w.link.cluster.Record(ctx)
	if err != nil {
		return w.interrupted(job, Outcome{}, err), err
	}
	stored := record
	if err := w.identify(&record, job); err != nil {
		return w.unsaved(job, status.Failed, status.Mismatch, err), nil
	}
	head, outcome := w.trustedHead(job, record)
	if head == nil {
		return outcome, nil
	}
	record.TargetRevision = head.Commit
	decision := rollout.Decide(head.Commit, job.cluster, record, time.Now())
	if decision.Commit == "" {
		record.Phase, record.Reason, record.Message = status.Suspended, decision.Reason, decision.Message
		outcome = Outcome{Record: record, recheckAt: decision.Until}
	} else if outcome, err = w.converge(ctx, job, record, head, retry); err != nil {
		return w.interrupted(job, outcome, err), err
	}
	if err := w.save(ctx, stored, &outcome); err != nil {
		return w.interrupted(job, outcome, err), err
	}
	return outcome, nil
}

// save holds back a repeat of our last word over another writer's. Each write wakes
// the other, so two that see the cluster differently would never stop.
func (w *worker) save(ctx context.Context, stored status.Record, outcome *Outcome) error {
	values := outcome.Record.Values()
	if maps.Equal(values, w.lastSaved) && !maps.Equal(values, stored.Values()) {
		if time.Now().Before(w.quietUntil) {
			outcome.recheckAt = earliest(outcome.recheckAt, w.quietUntil)
			return nil
		}
		w.quietUntil = time.Now().Add(quiet)
	}
	if err := w.link.cluster.Save(ctx, outcome.Record); err != nil {
		return err
	}
	w.lastSaved, w.lastDrift = values, ""
	w.noteRecord(outcome.Record)
	return nil
}

// identify refuses a cluster that another directory or another repo manages
// under this fleet's name: the two would prune each other.
func (w *worker) identify(record *status.Record, job assignment) error {
	source, origin := job.head.First+":"+w.loop.Path, w.loop.Repo.Origin()
	// A force-push can replace even the first commit; the address then shows that it is the same repo.
	rewritten := record.Origin == origin && len(record.Source) > len(job.head.First) && record.Source[len(job.head.First):] == ":"+w.loop.Path
	switch {
	case w.loop.Adopt:
	case record.Cluster != "" && record.Cluster != status.OneLine(w.name):
		return fmt.Errorf("this API server is already the cluster %q of the fleet %q; correct the connection, or after a rename run sync --adopt", record.Cluster, job.fleet.Name)
	case record.Source != "" && record.Source != status.OneLine(source) && !rewritten:
		return fmt.Errorf("the fleet %q here comes from another repository or path (%s, and this is %s); give one of them another name in fleet.yaml, or take over with sync --adopt", job.fleet.Name, record.Source, source)
	}
	record.Cluster, record.Source, record.Origin = w.name, source, origin
	return nil
}

// trustedHead returns the commit to go by, or nil and what to report. Another
// writer may have claimed a commit that is newer than our head, and going by
// ours would undo its work.
func (w *worker) trustedHead(job assignment, record status.Record) (*commit, Outcome) {
	w.noteRecord(record)
	claimed := record.ClaimedRevision
	if claimed == "" || w.loop.Repo.Descends(job.head.Commit, claimed) || job.fetchErr == nil && job.fetchedAt.After(w.claimSeenAt) {
		return job.head, Outcome{}
	}
	w.mu.Lock()
	w.awaitsFetch = true
	overtaken := w.job.fetchedAt.After(job.fetchedAt)
	w.mu.Unlock()
	if overtaken {
		signal(w.wake)
	}
	if !job.fetchedAt.After(w.claimSeenAt) {
		w.loop.requestFetch()
		return nil, Outcome{Record: status.Record{Cluster: w.name}, Inconclusive: true}
	}
	if known, err := w.loop.commits.at(claimed); err == nil {
		return known, Outcome{}
	}
	return nil, w.unsaved(job, status.Failed, status.RevisionUnknown,
		fmt.Errorf("the cluster has the commit %s, which is not in the local copy, so nothing is written until Git answers: %w", status.Short(claimed), job.fetchErr))
}

func (w *worker) noteRecord(record status.Record) {
	if record.ClaimedRevision != w.claimSeen {
		w.claimSeen, w.claimSeenAt = record.ClaimedRevision, time.Now()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.revisions = record.Revisions()
}

// unsaved is an outcome that cannot be, or must not be, written to the cluster.
func (w *worker) unsaved(job assignment, phase status.Phase, reason status.Reason, cause error) Outcome {
	record := status.Record{Cluster: w.name, TargetRevision: job.head.Commit, Phase: phase, Reason: reason}
	failures := messagesOf(cause)
	record.Message = firstOf(failures)
	return Outcome{Record: record, Failures: failures}
}

// interrupted reports a pass that an error ended, with what it had done by then.
func (w *worker) interrupted(job assignment, partial Outcome, err error) Outcome {
	var outcome Outcome
	var format *status.FormatError
	if hop := w.link.client.Unreachable(err); hop != nil {
		w.link.cluster.Disconnect() // the connection may be dead without knowing it
		outcome = w.unsaved(job, status.Unreachable, status.ConnectionFailed, hop)
	} else if errors.As(err, &format) {
		outcome = w.unsaved(job, status.Failed, status.NewerFormat, err)
	} else if errors.Is(err, apply.ErrStale) {
		outcome = Outcome{Record: status.Record{Cluster: w.name}, Inconclusive: true}
	} else {
		outcome = w.unsaved(job, status.Failed, status.RecordFailed, err)
		outcome.MayPass = !apierrors.IsForbidden(err)
	}
	outcome.Changes, outcome.Drift, outcome.retry = partial.Changes, partial.Drift, true
	return outcome
}
