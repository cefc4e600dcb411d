// Package render turns a cluster's build into its final objects and rules:
// variables first, then rules, then policies. Start at [Renderer.Render].
package render

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/fleetloop/fleetloop/internal/build"
	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/sandbox"
	"github.com/fleetloop/fleetloop/internal/script"
)

// A Set is everything that Git asks of one cluster. It is never modified.
type Set struct {
	Objects  []object.Object
	Rules    *interpret.Rules
	Warnings []string

	built *build.Result // holding it keeps it in the builder's cache
}

// A Renderer owns the sandboxes. It is safe for concurrent use.
type Renderer struct {
	builder *build.Builder
	runner  *script.Runner
}

// New returns a renderer that builds with builder, and closes it when closed.
func New(builder *build.Builder) *Renderer {
	return &Renderer{builder: builder, runner: script.NewRunner()}
}

// ExitIfSandbox does a renderer's jobs, and never returns, if this process was
// started for that. Any binary that renders calls it first.
func ExitIfSandbox() {
	switch pool, _ := sandbox.Child(os.Args[1:]); pool {
	case build.PoolName:
		os.Exit(sandbox.Serve(build.Kustomize))
	case script.PoolName:
		os.Exit(sandbox.Serve(script.NewHandler()))
	}
}

// Close ends the sandbox processes. The rules of its sets stop working.
func (r *Renderer) Close() {
	r.builder.Close()
	r.runner.Close()
}

// A rendering is the state of one call to Render.
type rendering struct {
	tree     *build.Tree
	built    *build.Result
	runner   *script.Runner
	warnings []string
}

// Render returns a cluster's set. Faults in the repo are [document.Problem]s,
// joined if there are several; any other error may pass if tried again.
func (r *Renderer) Render(ctx context.Context, tree *build.Tree, cluster *fleet.Cluster) (*Set, error) {
	if err := errors.Join(cluster.Err, cluster.OverlayErr); err != nil {
		return nil, err
	}
	built, err := r.builder.Build(ctx, tree, cluster.Overlay)
	if err != nil {
		return nil, err
	}
	job := &rendering{tree: tree, built: built, runner: r.runner}
	objects, err := job.substitute(built.Objects, variables{cluster})
	if err != nil {
		return nil, err
	}
	objects, carried, err := job.takeCarried(ctx, objects)
	if err != nil {
		return nil, err
	}
	rules := interpret.NewRules(r.runner, carried.rules)
	if err := job.applyPolicies(ctx, objects, carried.policies, rules); err != nil {
		return nil, err
	}
	// After the policies, so that none takes away the tolerations that it needs to reach every node.
	if objects, err = finish(append(objects, carried.nodeHosts...)); err != nil {
		return nil, err
	}
	return &Set{Objects: objects, Rules: rules, Warnings: append(job.warnings, rules.Warnings(objects)...), built: built}, nil
}

func (r *rendering) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

func problemf(o object.Object, format string, args ...any) error {
	return document.Problemf(o.Origin, 0, "%s: %s", o.ID, fmt.Sprintf(format, args...))
}
