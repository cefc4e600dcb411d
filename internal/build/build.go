// Package build runs kustomize in a sandbox, and caches each build by the
// content of the files that it read. Start at [Builder.Build].
package build

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/sandbox"
)

// PoolName is what a sandbox child must answer with [Kustomize].
const PoolName = "build"

// DefaultLimits allow for the largest overlay: kustomize's time grows with the square of its objects.
func DefaultLimits() sandbox.Limits { return sandbox.Limits{Time: time.Hour, Memory: 2 << 30} }

// A Result is one overlay as kustomize builds it. It is never modified.
type Result struct {
	Objects []object.Object
	// Images are the images: entries of every kustomization that took part.
	Images []Image

	problem *document.Problem
	read    map[string]digest // misses too: a file that appears can change a build
}

// An Image is one images: entry, and where it stands.
type Image struct {
	types.Image
	File string
}

// Files lists the paths that the build asked for.
func (r *Result) Files() []string { return slices.Sorted(maps.Keys(r.read)) }

// A Builder is safe for concurrent use.
type Builder struct {
	pool *sandbox.Pool
	runs atomic.Int64

	mu sync.Mutex
	// results stay cached for as long as anything uses them, and no longer.
	results map[string][]weak.Pointer[Result]
}

// NewBuilder returns a builder that uses every core.
func NewBuilder(limits sandbox.Limits) *Builder {
	return &Builder{pool: sandbox.NewPool(PoolName, runtime.GOMAXPROCS(0), limits), results: map[string][]weak.Pointer[Result]{}}
}

// Close ends the sandbox processes.
func (b *Builder) Close() { b.pool.Close() }

// Runs counts the builds that the cache could not answer.
func (b *Builder) Runs() int64 { return b.runs.Load() }

// Build returns the objects of the overlay in dir. A fault in the repo is a
// [document.Problem]; any other error may pass if tried again.
func (b *Builder) Build(ctx context.Context, tree *Tree, dir string) (*Result, error) {
	slot := tree.slot(dir)
	slot.Lock()
	defer slot.Unlock()
	if slot.result == nil {
		slot.result = b.cached(tree, dir)
	}
	if slot.result == nil {
		result, err := b.run(ctx, tree, dir)
		if err != nil {
			return nil, err
		}
		slot.result = result
		b.mu.Lock()
		b.results[dir] = append(b.results[dir], weak.Make(result))
		b.mu.Unlock()
	}
	if slot.result.problem != nil {
		return nil, slot.result.problem
	}
	return slot.result, nil
}

func (b *Builder) cached(tree *Tree, dir string) *Result {
	b.mu.Lock()
	b.results[dir] = slices.DeleteFunc(b.results[dir], func(p weak.Pointer[Result]) bool { return p.Value() == nil })
	candidates := slices.Clone(b.results[dir])
	b.mu.Unlock()
	for _, candidate := range slices.Backward(candidates) {
		if result := candidate.Value(); result != nil && tree.matches(result.read) {
			return result
		}
	}
	return nil
}

func (b *Builder) run(ctx context.Context, tree *Tree, dir string) (*Result, error) {
	b.runs.Add(1)
	result := &Result{read: map[string]digest{}}
	reply, err := b.pool.Run(ctx, []byte(dir), func(path []byte) []byte {
		answer, sum := tree.answer(string(path))
		result.read[string(path)] = sum
		return answer
	})
	var crash *sandbox.JobError
	if errors.As(err, &crash) {
		result.problem = document.Problemf(dir, 0, "kustomize %s; look for a malformed name, annotation or replacement in this overlay", crash.Message)
		return result, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: build: %w", dir, err)
	}
	var out output
	if err := json.Unmarshal(reply, &out); err != nil {
		return nil, fmt.Errorf("%s: read the build: %w", dir, err)
	}
	result.Images, result.problem = out.Images, out.Problem
	for _, built := range out.Objects {
		frozen, err := built.freeze()
		if err != nil {
			result.problem = document.Problemf(built.Origin, 0, "%v", err)
			break
		}
		result.Objects = append(result.Objects, frozen)
	}
	return result, nil
}

// output is a child's reply.
type output struct {
	Objects []builtObject
	Images  []Image
	Problem *document.Problem
}

type builtObject struct {
	Content   json.RawMessage
	Origin    string
	Generated bool

	id string // in the child only
}

func (b builtObject) freeze() (object.Object, error) {
	fields, err := object.Parse(b.Content)
	if err != nil {
		return object.Object{}, err
	}
	frozen, err := object.New(fields, b.Origin)
	frozen.Generated = b.Generated
	return frozen, err
}
