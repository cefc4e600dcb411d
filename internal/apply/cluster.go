// Package apply makes one cluster equal to a set of objects: it writes, adopts,
// repairs and prunes, and keeps the inventory that says what it may prune. It
// knows nothing of Git. Start at [Cluster.Apply].
package apply

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/internal/status"
	"github.com/fleetloop/fleetloop/internal/watch"
)

// parallelism bounds the requests in flight to one cluster.
const parallelism = 16

// ErrStale says that someone else has written the cluster's record. Read it, and pass again.
var ErrStale = errors.New("the status was changed by someone else")

// A Cluster is one fleet's place in one cluster. Its methods must not run concurrently.
type Cluster struct {
	client *connect.Client
	fleet  string
	store  *store
	live   *watch.Cache

	apis    *connect.APIs
	desired *desired // the latest set, prepared

	// What one pass leaves for the next, so that an event does not repeat requests.
	mu     sync.Mutex // for a pass's own goroutines; it covers the inventory too
	memory map[object.ID]*memory
	pods   podUse
	// unlistable holds the kinds whose list failed, until the next retry.
	unlistable map[schema.GroupKind]error
}

// memory is what is known of one object beyond the inventory.
type memory struct {
	failure *Failure // of the last write or deletion
	failed  string   // the digest that failed

	drift   *Drift // found and not repaired
	driftOf string // the seal that it was found at
	fight   fight

	health   interpret.Health
	healthOf string // the resource version that it was judged at
	// healthExpires is set when a rule failed in a way that may pass.
	healthExpires time.Time
}

// NewCluster uses no network. wake is called, and must not block, when another pass is due.
func NewCluster(client *connect.Client, settings fleet.Settings, wake func()) *Cluster {
	return &Cluster{
		client: client, fleet: settings.Name, memory: map[object.ID]*memory{}, unlistable: map[schema.GroupKind]error{},
		store: newStore(client, settings, watch.NewCache(client, settings.Name, wake)),
		live:  watch.NewCache(client, settings.Name, wake),
	}
}

// Disconnect ends the watches and connections. A later pass makes new ones.
func (c *Cluster) Disconnect() {
	c.live.Reset()
	c.store.watch.Reset()
	c.client.Close()
	c.apis = nil
}

// Record returns the cluster's record, which is zero before the first sync.
// It costs no request while nobody else has written it.
func (c *Cluster) Record(ctx context.Context) (status.Record, error) {
	err := c.store.refresh(ctx, func(id object.ID) bool {
		live := c.live.Get(id)
		return live != nil && live.Applied
	})
	return c.store.record, err
}

// Save writes the record and the inventory, if either has changed.
func (c *Cluster) Save(ctx context.Context, record status.Record) error {
	err := c.store.save(ctx, record)
	if errors.Is(err, ErrStale) {
		c.store.loaded = false
	}
	return err
}

// Want is what a pass should bring about.
type Want struct {
	Set      *render.Set
	Revision string
	// Claim is the record to save before the first write of a new revision.
	Claim status.Record
	// Unchanged reports whether the claimed revision asks for the very same object.
	// It is called only when the live object cannot tell.
	Unchanged func(object.Object) bool

	Drift  object.DriftMode
	Budget fleet.Budget

	RepairOnly bool // keep what was applied as it was; add and delete nothing
	Full       bool // trust no cache and no seal
	Retry      bool // try again what failed in earlier passes
	Adopt      bool // take objects from other fleets

	Progress func(done, total int)
}

// An Action is what a pass did to an object.
type Action string

// The actions.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Recreated Action = "recreated"
	Repaired  Action = "repaired"
	Pruned    Action = "pruned"
)

// A Change is one write.
type Change struct {
	ID     object.ID
	Action Action
}

// A Failure is an object that could not be written, checked or deleted.
type Failure struct {
	ID      object.ID
	Message string // with the object and its file, and no Secret value
	// Definite is set when the server will say the same until something else changes.
	Definite bool
}

// An Ailment is an object that is not healthy.
type Ailment struct {
	ID object.ID
	interpret.Health
}

// A HeldObject is one that a person has asked us to leave alone.
type HeldObject struct {
	ID   object.ID
	Hold *object.Hold
}

// A Result is what one pass did, and what it found. Its lists are sorted.
type Result struct {
	Changes []Change
	// Failures of a Rejected revision are the reasons why nothing of it was written.
	Failures []Failure
	Rejected bool
	// FullyApplied is set once every object of the revision has been written. A repair may still have failed.
	FullyApplied bool
	// Gate is the unhealthy object that a later group waits for.
	Gate *Ailment
	Held []HeldObject

	NewDrift   []Drift // found in this pass
	Unrepaired []Drift // reported or fought over, in this pass or before

	Total, Healthy int
	Ailments       []Ailment

	Pruning Pruning

	// RecheckAt is when to pass again even if no watch says so; zero for never.
	RecheckAt time.Time
}

func (r *Result) recheckAt(at time.Time) {
	if !at.IsZero() && (r.RecheckAt.IsZero() || at.Before(r.RecheckAt)) {
		r.RecheckAt = at
	}
}

// remember returns an object's memory. The caller holds mu, or runs alone.
func (c *Cluster) remember(id object.ID) *memory {
	if c.memory[id] == nil {
		c.memory[id] = &memory{}
	}
	return c.memory[id]
}

func (c *Cluster) endpoint(resource connect.Resource, id object.ID) dynamic.ResourceInterface {
	return c.client.Objects.Resource(resource.GroupVersionResource).Namespace(id.Namespace)
}

// inParallel stops at the first error.
func inParallel[T any](ctx context.Context, all []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for _, one := range all {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, one)
		})
	}
	return group.Wait()
}

func getObject(ctx context.Context, api dynamic.ResourceInterface, name string) (*unstructured.Unstructured, error) {
	return inTime(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		return api.Get(ctx, name, metav1.GetOptions{})
	})
}

// inTime gives one request its deadline.
func inTime[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, connect.RequestTimeout)
	defer cancel()
	return request(ctx)
}
