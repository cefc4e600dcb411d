// Package watch keeps a live view of a fleet's objects in one cluster, and says
// when it changes. It never writes to the cluster.
package watch

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/object"
)

// A Query says what to follow of one kind.
type Query struct {
	Resource connect.Resource
	Bodies   bool
	// One, if set, is the only object to follow, and every change to it counts.
	// Otherwise the query is for all that have the fleet's label.
	One object.ID
}

// A Cache follows at most one query for each kind. It is safe for concurrent use.
type Cache struct {
	client *connect.Client
	fleet  string
	wake   func()

	mu      sync.Mutex
	streams map[schema.GroupKind]*stream
}

// NewCache returns an empty cache that calls wake, which must not block, after
// each change that could matter and when a watch breaks.
func NewCache(client *connect.Client, fleet string, wake func()) *Cache {
	return &Cache{client: client, fleet: fleet, wake: wake, streams: map[schema.GroupKind]*stream{}}
}

// Follow returns once the cache is complete for the query. It costs no request
// while an earlier watch for the same query is intact, and one list otherwise.
func (c *Cache) Follow(ctx context.Context, query Query) error {
	kind := schema.GroupKind{Group: query.Resource.Group, Kind: query.Resource.Kind}
	if s := c.stream(kind); s != nil && s.query == query && s.intact() {
		return nil
	}
	c.Retain(func(other schema.GroupKind) bool { return other != kind })
	s := &stream{client: c.client, fleet: c.fleet, wake: c.wake, query: query}
	if err := s.start(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streams[kind] = s
	return nil
}

// Retain stops following the kinds that keep does not pick.
func (c *Cache) Retain(keep func(schema.GroupKind) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for kind, s := range c.streams {
		if !keep(kind) {
			s.stop()
			delete(c.streams, kind)
		}
	}
}

// Reset stops every watch. The cache can be used again.
func (c *Cache) Reset() { c.Retain(func(schema.GroupKind) bool { return false }) }

// Get returns nil if the object is absent, has lost the label or is not followed.
func (c *Cache) Get(id object.ID) *Live {
	s := c.stream(id.GroupKind())
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[keyOf(id)]
}

// TakeDeletedJob returns, once, the last state of a Job that was seen to go.
// Its time to live may remove a Job before any pass has seen it finish.
func (c *Cache) TakeDeletedJob(id object.ID) *Live {
	s := c.stream(id.GroupKind())
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.deletedJobs, keyOf(id))
	return s.deletedJobs[keyOf(id)]
}

// Observe takes in a reply from the server, so that the cache is never behind
// what its caller has just read or written. It returns the reply's summary.
func (c *Cache) Observe(reply *unstructured.Unstructured) *Live {
	id := object.IDOf(reply.Object)
	s := c.stream(id.GroupKind())
	live := Summarize(reply, c.fleet, s != nil && s.query.Bodies)
	if s != nil && (id == s.query.One || reply.GetLabels()[object.FleetLabel] == c.fleet) {
		s.observe(keyOf(id), live)
	}
	return live
}

// Forget takes in that the server no longer has the object with that UID.
func (c *Cache) Forget(id object.ID, uid string) {
	if s := c.stream(id.GroupKind()); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if live := s.objects[keyOf(id)]; live != nil && live.UID == uid {
			delete(s.objects, keyOf(id))
		}
	}
}

func (c *Cache) stream(kind schema.GroupKind) *stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[kind]
}

type key struct{ namespace, name string }

func keyOf(id object.ID) key { return key{id.Namespace, id.Name} }
