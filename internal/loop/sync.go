package loop

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/status"
)

// patience is how long a Sync that does not wait for health retries failures that may pass.
const patience = 5 * time.Second

// An InvalidError says that the head has no fleet to act on.
type InvalidError struct{ Err error }

func (e *InvalidError) Error() string { return e.Err.Error() }
func (e *InvalidError) Unwrap() error { return e.Err }

// syncState is one cluster in a Sync.
type syncState struct {
	last         Outcome
	failingSince time.Time
	settled      bool
}

// Sync fetches once, and works on each cluster until nothing more can be done for
// it, or with wait until it is healthy too. settled hears of each cluster as it
// finishes, or when ctx ends.
func (l *Loop) Sync(ctx context.Context, wait bool, started func(revision string, clusters []string), settled func(Outcome)) error {
	began := time.Now()
	snapshot, err := l.Repo.Fetch(ctx)
	if err != nil {
		return err
	}
	l.advance(snapshot)
	states, err := l.choose()
	if err != nil {
		return err
	}
	l.Clusters = slices.Sorted(maps.Keys(states))
	started(snapshot.Commit, l.Clusters)

	ctx, cancel := context.WithCancel(ctx)
	outcomes, report := make(chan Outcome), l.Report
	l.Report = func(outcome Outcome) {
		select {
		case outcomes <- outcome:
		case <-ctx.Done():
		}
	}
	defer l.stop()
	defer cancel()
	l.dispatch(ctx, began)
	for remaining := len(states); remaining > 0; {
		select {
		case <-l.refresh:
			_ = l.poll(ctx) // a worker that needed the fetch reports its failure
			remaining -= l.settleDeparted(states, settled)
		case outcome := <-outcomes:
			state := states[outcome.Record.Cluster]
			if state.settled {
				continue
			}
			report(outcome)
			if state.take(outcome, wait) {
				l.workers[outcome.Record.Cluster].stop()
				settled(state.last)
				remaining--
			}
		case <-ctx.Done():
			l.giveUp(ctx, states, settled)
			return nil
		}
	}
	return nil
}

func (l *Loop) choose() (map[string]*syncState, error) {
	known := l.commits.settingsAt(l.head)
	if len(known) == 0 && l.head.err != nil {
		return nil, &InvalidError{l.head.err}
	} else if len(known) == 0 {
		return nil, &InvalidError{fleet.ErrNoClusters}
	}
	names := l.Clusters
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(known))
	}
	states := map[string]*syncState{}
	for _, name := range names {
		if _, ok := known[name]; !ok {
			return nil, fmt.Errorf("there is no cluster %q at %s; each is a directory under clusters/", name, status.Short(l.head.Commit))
		}
		states[name] = &syncState{last: Outcome{Record: status.Record{Cluster: name, Phase: status.Unknown, Message: "its first pass did not finish"}}}
	}
	return states, nil
}

// take reports whether the cluster has settled.
func (s *syncState) take(outcome Outcome, wait bool) bool {
	if outcome.Inconclusive {
		return false
	}
	if !outcome.MayPass {
		s.failingSince = time.Time{}
	} else if s.failingSince.IsZero() {
		s.failingSince = time.Now()
	}
	switch s.last = outcome; {
	case outcome.MayPass:
		s.settled = !wait && time.Since(s.failingSince) > patience
	case outcome.Record.Phase == status.Progressing:
		s.settled = !wait && !outcome.Unfinished
	default:
		s.settled = !wait || outcome.Record.Reason != status.PruneWaiting
	}
	return s.settled
}

// settleDeparted ends the clusters that a newer head no longer has, and counts them.
func (l *Loop) settleDeparted(states map[string]*syncState, settled func(Outcome)) (n int) {
	for name, state := range states {
		if l.workers[name] == nil && !state.settled {
			state.settled, n = true, n+1
			settled(Outcome{Record: status.Record{Cluster: name, Phase: status.Unknown, Message: "it left the fleet during the sync"}})
		}
	}
	return n
}

func (l *Loop) giveUp(ctx context.Context, states map[string]*syncState, settled func(Outcome)) {
	why := "interrupted"
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		why = "timed out"
	}
	for _, name := range l.Clusters {
		if state := states[name]; !state.settled {
			record := &state.last.Record
			record.Reason, record.Message = status.TimedOut, why+": "+record.Message
			settled(state.last)
		}
	}
}
