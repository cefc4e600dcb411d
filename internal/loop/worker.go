package loop

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/status"
)

const (
	firstRetry = 500 * time.Millisecond
	// A site that comes back is seen soon; a commit that was refused is in no hurry.
	lastReconnect = 30 * time.Second
	lastRetry     = 2 * time.Minute
	// yield slows a worker that another writer of the record keeps interrupting.
	yield = 200 * time.Millisecond
	// quiet is how often a worker insists on its own wording of the record.
	quiet = 30 * time.Second
)

// An assignment is all that the loop tells a worker.
type assignment struct {
	head *commit
	settings
	connection    connect.Settings
	connectionErr error
	fetchedAt     time.Time
	fetchErr      error
}

func (a assignment) sameWork(other assignment) bool {
	return a.head == other.head && a.connection.Equal(other.connection) && fmt.Sprint(a.connectionErr) == fmt.Sprint(other.connectionErr)
}

// An Outcome is what one pass did on one cluster.
type Outcome struct {
	// Record is what the cluster's status says, or would if it could be written.
	Record  status.Record
	Changes []apply.Change
	Drift   []apply.Drift
	// Failures lists all of which the record's message may name only the first.
	Failures []string

	// Unfinished is set while later passes will write more of the commit by themselves.
	Unfinished bool
	// MayPass is set if the failure could be gone at the next try.
	MayPass bool
	// Inconclusive is set when another pass must follow at once. The record then has only the cluster's name.
	Inconclusive bool

	retry     bool
	recheckAt time.Time
}

// A worker owns one cluster. Nothing that it waits for is shared with another.
type worker struct {
	loop *Loop
	name string
	wake chan struct{}
	stop context.CancelFunc

	mu          sync.Mutex
	job         assignment
	awaitsFetch bool
	revisions   []string // that its record names; nil until that is read

	// The rest belongs to its goroutine.
	link    *link
	renders map[string]rendered // by revision
	// claimSeen is the claimed revision in the record, and claimSeenAt since when we know it.
	claimSeen   string
	claimSeenAt time.Time
	rejection   rejection
	// lastDrift waits here until a record with it has been saved.
	lastDrift  string
	lastSaved  map[string]string
	quietUntil time.Time
}

// A link is a client, and what it was made from.
type link struct {
	client     *connect.Client
	cluster    *apply.Cluster
	connection connect.Settings
	home       [2]string // the fleet's name and status namespace
}

func (l *Loop) startWorker(ctx context.Context, name string, job assignment) *worker {
	ctx, stop := context.WithCancel(ctx)
	w := &worker{loop: l, name: name, wake: make(chan struct{}, 1), stop: stop, job: job, renders: map[string]rendered{}}
	l.running.Go(func() { w.run(ctx) })
	return w
}

// assign wakes the worker if job is news, and returns the commits that it needs kept.
func (w *worker) assign(job assignment) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !job.sameWork(w.job) || w.awaitsFetch {
		signal(w.wake)
	}
	w.job, w.awaitsFetch = job, false
	return w.revisions
}

func (w *worker) run(ctx context.Context) {
	defer w.disconnect()
	var last assignment
	var delay time.Duration
	var retryAt time.Time
	for {
		w.mu.Lock()
		job := w.job
		w.mu.Unlock()
		if !job.sameWork(last) {
			last, delay, retryAt = job, 0, time.Time{}
		}
		retry := !time.Now().Before(retryAt)
		outcome, err := w.pass(ctx, job, retry)
		if ctx.Err() != nil {
			return
		}
		w.loop.Report(outcome)
		switch {
		case errors.Is(err, apply.ErrStale):
			if !sleep(ctx, yield) {
				return
			}
			continue
		case !outcome.retry:
			delay, retryAt = 0, time.Time{}
		case retry:
			delay = nextDelay(delay, outcome.Record.Phase)
			retryAt = time.Now().Add(wait.Jitter(delay, 0.2))
		}
		if !w.idle(ctx, earliest(retryAt, outcome.recheckAt)) {
			return
		}
	}
}

func nextDelay(delay time.Duration, phase status.Phase) time.Duration {
	if delay = max(2*delay, firstRetry); phase == status.Unreachable {
		return min(delay, lastReconnect)
	}
	return min(delay, lastRetry)
}

// idle waits for a wake-up or until, and reports whether to go on.
func (w *worker) idle(ctx context.Context, until time.Time) bool {
	var timer <-chan time.Time
	if !until.IsZero() {
		timer = time.After(time.Until(until))
	}
	select {
	case <-ctx.Done():
		return false
	case <-w.wake:
	case <-timer:
	}
	return true
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait.Jitter(d, 1)):
		return true
	}
}

// earliest ignores a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// connect keeps the link while its settings stand, and otherwise starts afresh:
// the new address may be another cluster.
func (w *worker) connect(job assignment) error {
	home := [2]string{job.fleet.Name, job.fleet.StatusNamespace}
	if w.link != nil && job.connectionErr == nil && w.link.connection.Equal(job.connection) && w.link.home == home {
		return nil
	}
	w.disconnect()
	if job.connectionErr != nil {
		return job.connectionErr
	}
	client, err := connect.New(job.connection)
	if err != nil {
		return err
	}
	w.link = &link{client: client, cluster: apply.NewCluster(client, job.fleet, func() { signal(w.wake) }), connection: job.connection, home: home}
	return nil
}

func (w *worker) disconnect() {
	if w.link != nil {
		w.link.cluster.Disconnect()
		w.link = nil
	}
}
