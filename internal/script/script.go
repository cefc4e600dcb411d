// Package script runs Lua in a sandbox: Karmada's customizations and Argo CD's
// health checks. The parent uses a [Runner]; the child serves [NewHandler].
package script

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"runtime"
	"time"

	"k8s.io/utils/lru"

	"github.com/fleetloop/fleetloop/internal/sandbox"
)

// PoolName is what a sandbox child must answer with [NewHandler].
const PoolName = "lua"

const (
	timeLimit   = time.Second
	memoryLimit = 256 << 20
	// remembered bounds the results kept of calls that are pure.
	remembered = 4096
)

// A Call is one run of one script, in a fresh Lua state.
type Call struct {
	Source string
	// Function is the global to call once the chunk has run. Without one the script
	// is Argo CD's kind: its chunk reads the global obj and returns the result.
	Function string
	Args     []json.RawMessage
	// Exact keeps empty tables and nulls, for a result that goes to a cluster.
	Exact bool
	// CheckOnly compiles the script, and looks for Function without calling it.
	CheckOnly bool
}

// A Runner is safe for concurrent use.
type Runner struct {
	pool    *sandbox.Pool
	results *lru.Cache
}

// NewRunner returns a runner with its own pool, so that no script waits for a build.
func NewRunner() *Runner {
	// The child stops a script by itself, and can then name the line. This is the backstop.
	limits := sandbox.Limits{Time: 5 * timeLimit, Memory: memoryLimit}
	return &Runner{pool: sandbox.NewPool(PoolName, max(4, runtime.GOMAXPROCS(0)), limits), results: lru.New(remembered)}
}

// Close ends the sandbox processes.
func (r *Runner) Close() { r.pool.Close() }

// Run returns the script's first two results as JSON. A table with nothing in
// it comes back as {}, since Lua has no empty list.
func (r *Runner) Run(ctx context.Context, call Call) (results [2]json.RawMessage, err error) {
	request, err := json.Marshal(call)
	if err != nil {
		return results, err
	}
	reply, err := r.pool.Run(ctx, request, nil)
	if err != nil {
		return results, err
	}
	err = json.Unmarshal(reply, &results)
	return results, err
}

// RunOnce is Run for a call that every cluster is about to make with the same input.
func (r *Runner) RunOnce(ctx context.Context, call Call) ([2]json.RawMessage, error) {
	request, err := json.Marshal(call)
	if err != nil {
		return [2]json.RawMessage{}, err
	}
	key := sha256.Sum256(request)
	if known, ok := r.results.Get(key); ok {
		return known.([2]json.RawMessage), nil
	}
	results, err := r.Run(ctx, call)
	if err == nil {
		r.results.Add(key, results)
	}
	return results, err
}

// IsFault reports whether err is the script's own doing, so that a retry is useless.
// Running out of time is not: the machine may have been busy.
func IsFault(err error) bool {
	var job *sandbox.JobError
	return errors.As(err, &job) && !timedOut.MatchString(job.Message)
}
