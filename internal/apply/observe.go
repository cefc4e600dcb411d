package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/watch"
)

// crdTimeout is how long a CRD may take to be served. It usually takes milliseconds.
const crdTimeout = 20 * time.Second

// observe makes the cache complete for every kind in the set or the inventory.
// A kind that cannot be listed fails its own objects and no others.
func (p *pass) observe(ctx context.Context) error {
	if p.Full {
		p.live.Reset()
	}
	p.blind, p.unserved = map[schema.GroupKind]error{}, map[schema.GroupKind]bool{}
	queries := p.queries()
	p.live.Retain(func(kind schema.GroupKind) bool { return queries[kind].Resource.Kind != "" })
	maps.DeleteFunc(p.memory, func(id object.ID, _ *memory) bool {
		_, listed := p.inventory.entries[id]
		return !listed && p.byID[id] == nil
	})
	maps.DeleteFunc(p.unlistable, func(kind schema.GroupKind, _ error) bool {
		return p.Retry || p.Full || queries[kind].Resource.Kind == ""
	})
	maps.Copy(p.blind, p.unlistable)
	err := inParallel(ctx, slices.Collect(maps.Keys(queries)), func(ctx context.Context, kind schema.GroupKind) error {
		p.mu.Lock()
		known := p.blind[kind] != nil
		p.mu.Unlock()
		if known {
			return nil
		}
		err := p.live.Follow(ctx, queries[kind])
		if err == nil || p.endsPass(ctx, err) && !p.isSlowKind(ctx, err) {
			return err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if _, defined := p.kinds[kind]; defined && apierrors.IsNotFound(err) {
			p.unserved[kind] = true
			return nil
		} else if apierrors.IsNotFound(err) {
			p.Cluster.apis = nil // the kind has gone since discovery
		}
		p.blind[kind] = listError(queries[kind].Resource, err)
		p.unlistable[kind] = p.blind[kind]
		return nil
	})
	if err != nil {
		return err
	}
	return p.followOldVersions(ctx)
}

// followOldVersions finds the objects of a kind whose CRD is about to get a new version.
func (p *pass) followOldVersions(ctx context.Context) (err error) {
	var apis *connect.APIs
	for kind := range p.unserved {
		if p.live.Get(p.kinds[kind].crd.id) == nil && len(p.desired.apis.Versions(kind)) == 0 {
			continue
		}
		if apis == nil {
			if apis, err = p.client.Discover(ctx); err != nil {
				return err
			}
		}
		if served := apis.Versions(kind); len(served) > 0 {
			if err := p.live.Follow(ctx, watch.Query{Resource: served[0]}); err != nil {
				p.blind[kind] = listError(served[0], err)
			}
		}
	}
	return nil
}

// listError does not wrap err: it is about the kind, whatever it would say of a write.
func listError(resource connect.Resource, err error) error {
	return fmt.Errorf("list and watch %s: %s", resource.GroupResource(), err.Error())
}

// isSlowKind tells an aggregated API or a conversion webhook that hangs from a cluster that does.
func (p *pass) isSlowKind(ctx context.Context, err error) bool {
	return errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && p.store.confirm(ctx) == nil
}

func (p *pass) queries() map[schema.GroupKind]watch.Query {
	queries := map[schema.GroupKind]watch.Query{}
	for _, it := range p.items {
		if _, known := queries[it.id.GroupKind()]; !known && it.mapped() {
			queries[it.id.GroupKind()] = p.query(it)
		}
	}
	for id := range p.inventory.entries {
		kind := id.GroupKind()
		if _, known := queries[kind]; known {
			continue
		} else if served := p.versions(kind); len(served) > 0 {
			queries[kind] = watch.Query{Resource: served[0]}
		} else if p.desired.apis.Down(kind.Group) {
			p.blind[kind] = groupDownError(kind.Group)
		}
	}
	return queries
}

func (p *pass) query(it *item) watch.Query {
	return watch.Query{Resource: it.resource, Bodies: p.Set.Rules.HasHealth(it.source.GVK())}
}

// awaitKinds waits until the CRDs that this pass wrote serve the items that are due.
func (p *pass) awaitKinds(ctx context.Context, due []*item) error {
	var first []*item
	for _, it := range due {
		if p.unserved[it.id.GroupKind()] {
			delete(p.unserved, it.id.GroupKind())
			first = append(first, it)
		}
	}
	return inParallel(ctx, first, func(ctx context.Context, it *item) error {
		crd, patience := p.kinds[it.id.GroupKind()].crd, crdTimeout
		if p.failed[crd.id] || !p.changes[crd] && !p.suspects[crd] {
			patience = 0 // it has had its time
		}
		deadline := time.Now().Add(patience)
		var err error
		_ = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			err = p.live.Follow(ctx, p.query(it))
			return !apierrors.IsNotFound(err) || time.Now().After(deadline), nil
		})
		if err == nil || p.endsPass(ctx, err) {
			return err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.blind[it.id.GroupKind()] = fmt.Errorf("%s is not served yet (%s); see its conditions", crd.id, err.Error())
		return nil
	})
}
