// Package loop polls Git, and hands each commit to one worker per cluster.
// Start at [Loop.Run], and then at the worker's pass.
package loop

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/internal/secrets"
	"github.com/fleetloop/fleetloop/internal/source"
)

// stopGrace is how long workers get to stop. Whatever they leave, the inventory covers.
const stopGrace = 5 * time.Second

// Options wire a loop to the world.
type Options struct {
	Repo       *source.Repo
	Path       string // of the fleet in the repo
	Renderer   *render.Renderer
	Kubeconfig *connect.Kubeconfig
	Secrets    secrets.Dir
	Log        *slog.Logger

	// Clusters, if any, are the only ones to work on.
	Clusters []string
	Adopt    bool

	// Report is called after every pass, and Progress during one, from many goroutines.
	Report   func(Outcome)
	Progress func(cluster string, done, total int)
}

// A Loop keeps a fleet equal to a repo. Use it for one Run or one Sync.
type Loop struct {
	Options
	commits *commits

	// refresh asks for a fetch now.
	refresh  chan struct{}
	head     *commit
	fetchErr error
	workers  map[string]*worker
	running  sync.WaitGroup
}

// New returns a loop that has not started.
func New(options Options) *Loop {
	return &Loop{Options: options, commits: newCommits(options.Repo, options.Path), refresh: make(chan struct{}, 1), workers: map[string]*worker{}}
}

// Run polls until ctx ends. While Git is down it enforces the last commit that it fetched.
func (l *Loop) Run(ctx context.Context, poll time.Duration) error {
	defer l.stop()
	for {
		if err := l.poll(ctx); err != nil && l.head == nil && l.Repo.IsLocal() {
			return err // a mistyped path will not come back by itself
		}
		select {
		case <-ctx.Done():
			return nil
		case <-l.refresh:
		case <-time.After(poll):
		}
	}
}

// poll fetches, and gives every worker what it now needs to know.
func (l *Loop) poll(ctx context.Context) error {
	began := time.Now()
	snapshot, err := l.Repo.Fetch(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if fmt.Sprint(err) != fmt.Sprint(l.fetchErr) && err != nil {
		l.Log.Error("fetch failed; the last good commit stays in force", "error", err)
	} else if err == nil && l.fetchErr != nil {
		l.Log.Info("fetch works again")
	}
	if l.fetchErr = err; err != nil && l.head == nil {
		snapshot, _ = l.Repo.Cached() // there may be none, and then there is nothing to do
	}
	if snapshot != nil {
		l.advance(snapshot)
	}
	if l.head != nil {
		l.dispatch(ctx, began)
	}
	return err
}

func (l *Loop) advance(snapshot *source.Snapshot) {
	if l.head != nil && l.head.Commit == snapshot.Commit {
		return
	}
	l.head = l.commits.load(snapshot)
	l.Log.Info("new commit", "revision", snapshot.Commit)
	if l.head.err != nil {
		l.Log.Error("the fleet is invalid at this commit", "revision", snapshot.Commit, "error", l.head.err)
	}
}

// dispatch starts, updates and stops workers. fetchedAt is when the latest fetch began.
func (l *Loop) dispatch(ctx context.Context, fetchedAt time.Time) {
	if fresh, err := l.Kubeconfig.Reload(); err != nil {
		l.Log.Error("the last good kubeconfig stays in use", "error", err)
	} else {
		l.Kubeconfig = fresh
	}
	current := l.commits.settingsAt(l.head)
	for name, w := range l.workers {
		if _, exists := current[name]; !exists {
			l.Log.Info("cluster left the fleet; nothing in it is deleted", "cluster", name)
			w.stop()
			delete(l.workers, name)
		}
	}
	needed := map[string][]string{}
	for name, settings := range current {
		if len(l.Clusters) > 0 && !slices.Contains(l.Clusters, name) {
			needed[name] = nil
			continue
		}
		job := assignment{head: l.head, settings: settings, fetchedAt: fetchedAt, fetchErr: l.fetchErr}
		if settings.cluster != nil {
			job.connection, job.connectionErr = l.Kubeconfig.Resolve(settings.cluster.Connection, l.Secrets)
		}
		if l.workers[name] == nil {
			l.workers[name] = l.startWorker(ctx, name, job)
		}
		needed[name] = l.workers[name].assign(job)
	}
	if err := l.Repo.Keep(needed); err != nil {
		l.Log.Error("the Git cache cannot be written", "error", err)
	}
}

func (l *Loop) requestFetch() { signal(l.refresh) }

func (l *Loop) stop() {
	for _, w := range l.workers {
		w.stop()
	}
	stopped := make(chan struct{})
	go func() {
		l.running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(stopGrace): // client-go cannot interrupt a credential plugin
	}
}

// signal never blocks; signals that nobody has taken yet count as one.
func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
