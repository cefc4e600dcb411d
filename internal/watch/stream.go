package watch

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	kwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/object"
)

const (
	// watchLife is how long the server is asked to keep a watch, before jitter. One
	// that outlives it is on a connection that died without a word.
	watchLife = 5 * time.Minute
	// calm keeps a server that ends every watch at once from causing a busy loop.
	calm = time.Second
)

// A stream lists one kind and then watches it. It does not retry, as an informer
// would: it breaks and wakes its owner, which has the cluster's one back-off and
// can tell an operator why.
type stream struct {
	client *connect.Client
	fleet  string
	wake   func()
	query  Query
	stop   context.CancelFunc

	mu          sync.Mutex
	objects     map[key]*Live
	deletedJobs map[key]*Live
	version     string // how far the stream has come
	broken      bool
}

func (s *stream) start(ctx context.Context) error {
	s.objects, s.deletedJobs = map[key]*Live{}, map[key]*Live{}
	err := pager.New(s.list).EachListItemWithAlloc(ctx, s.options(), func(item runtime.Object) error {
		found := item.(metav1.Object)
		s.objects[key{found.GetNamespace(), found.GetName()}] = Summarize(found, s.fleet, s.query.Bodies)
		return nil
	})
	if err != nil {
		return err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	if !s.query.Resource.Watchable {
		return nil // only a resync will list it again
	}
	defer context.AfterFunc(ctx, stop)()
	watcher, err := s.open(life)
	if err != nil {
		stop()
		return err
	}
	go s.run(life, watcher)
	return nil
}

func (s *stream) options() metav1.ListOptions {
	if s.query.One.Name != "" {
		return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", s.query.One.Name).String()}
	}
	return metav1.ListOptions{LabelSelector: object.FleetLabel + "=" + s.fleet}
}

func (s *stream) list(ctx context.Context, options metav1.ListOptions) (page runtime.Object, err error) {
	ctx, cancel := context.WithTimeout(ctx, connect.RequestTimeout)
	defer cancel()
	resource, namespace := s.query.Resource.GroupVersionResource, s.query.One.Namespace
	if s.query.Bodies {
		page, err = s.client.Objects.Resource(resource).Namespace(namespace).List(ctx, options)
	} else {
		page, err = s.client.Metadata.Resource(resource).Namespace(namespace).List(ctx, options)
	}
	if err != nil {
		return nil, err
	}
	s.version, err = meta.NewAccessor().ResourceVersion(page)
	return page, err
}

// A session is one watch request.
type session struct {
	kwatch.Interface
	began time.Time
	end   context.CancelFunc
}

func (s *stream) open(life context.Context) (w session, err error) {
	options, lasts := s.options(), watchLife+rand.N(watchLife)
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = s.version, true, new(int64(lasts.Seconds()))
	ctx, end := context.WithTimeout(life, lasts+connect.RequestTimeout)
	defer time.AfterFunc(connect.RequestTimeout, end).Stop()
	w = session{began: time.Now(), end: end}
	resource, namespace := s.query.Resource.GroupVersionResource, s.query.One.Namespace
	if s.query.Bodies {
		w.Interface, err = s.client.Objects.Resource(resource).Namespace(namespace).Watch(ctx, options)
	} else {
		w.Interface, err = s.client.Metadata.Resource(resource).Namespace(namespace).Watch(ctx, options)
	}
	if err != nil {
		end()
	}
	return w, err
}

// run resumes a watch that has lived out its time. Any other end breaks the stream.
func (s *stream) run(life context.Context, w session) {
	for s.drain(w) && time.Since(w.began) >= watchLife {
		next, err := s.open(life)
		if err != nil {
			break
		}
		w = next
	}
	s.mu.Lock()
	s.broken = true
	s.mu.Unlock()
	select {
	case <-life.Done():
	case <-time.After(calm - time.Since(w.began)):
		if life.Err() == nil {
			s.wake()
		}
	}
}

func (s *stream) drain(w session) (clean bool) {
	defer w.end()
	defer w.Stop()
	for event := range w.ResultChan() {
		changed, ok := event.Object.(metav1.Object)
		if event.Type == kwatch.Error || !ok {
			return false
		}
		if s.take(event.Type, changed) {
			s.wake()
		}
	}
	return true
}

// take applies one event, and reports whether it could matter.
func (s *stream) take(event kwatch.EventType, changed metav1.Object) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version = changed.GetResourceVersion()
	k := key{changed.GetNamespace(), changed.GetName()}
	before := s.objects[k]
	if event == kwatch.Bookmark {
		return false
	} else if event == kwatch.Deleted && before != nil && before.UID == string(changed.GetUID()) && before.ResourceVersion == s.version {
		// Some servers give a deletion the version of the last write.
		before = nil
	} else if before != nil && notNewer(s.version, before.ResourceVersion) {
		return false // a reply got here first
	}
	if event == kwatch.Deleted {
		if s.query.Resource.Group == "batch" && before != nil && before.Applied {
			s.deletedJobs[k] = before
		}
		delete(s.objects, k)
		return true
	}
	live := Summarize(changed, s.fleet, s.query.Bodies)
	live.Unexplained = before != nil && (before.Unexplained || live.ChangedSilently(before.Trace))
	s.objects[k] = live
	delete(s.deletedJobs, k)
	return s.query.One.Name != "" || live.matters(before)
}

func (s *stream) observe(k key, live *Live) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.objects[k]
	switch {
	case current != nil && current.ResourceVersion == live.ResourceVersion:
	case current != nil && notNewer(live.ResourceVersion, current.ResourceVersion):
		return
	case current == nil && notNewer(live.ResourceVersion, s.version):
		return // the stream has seen it come and go
	}
	s.objects[k] = live
}

func (s *stream) intact() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.broken
}
