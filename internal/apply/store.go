package apply

import (
	"context"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/ownership"
	"github.com/fleetloop/fleetloop/internal/status"
	"github.com/fleetloop/fleetloop/internal/watch"
)

// contactTimeout is short because reading the record is the first thing that a
// pass does, and so the request that finds a cluster dead.
const contactTimeout = 15 * time.Second

// A store is the status ConfigMap. The record and the inventory share it, so
// that one write by resource version changes both or neither.
type store struct {
	client *connect.Client
	id     object.ID
	watch  *watch.Cache

	record    status.Record
	inventory inventory
	// current is the ConfigMap as last read or written; nil if there is none.
	current *unstructured.Unstructured
	loaded  bool
}

func coreResource(name, kind string) connect.Resource {
	return connect.Resource{GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: name}, Kind: kind, Watchable: true}
}

func newStore(client *connect.Client, settings fleet.Settings, cache *watch.Cache) *store {
	id := object.ID{Kind: "ConfigMap", Namespace: settings.StatusNamespace, Name: settings.Name}
	return &store{client: client, id: id, watch: cache, inventory: newInventory()}
}

// ReadRecord reads a cluster's record once. It is zero before the first sync.
func ReadRecord(ctx context.Context, client *connect.Client, settings fleet.Settings) (status.Record, error) {
	found, err := newStore(client, settings, nil).get(ctx)
	if found == nil {
		return status.Record{}, err
	}
	return status.Parse(found.GetAnnotations())
}

func (s *store) configMaps() dynamic.ResourceInterface {
	return s.client.Objects.Resource(coreResource("configmaps", "ConfigMap").GroupVersionResource).Namespace(s.id.Namespace)
}

func (s *store) metadata() metadata.ResourceInterface {
	return s.client.Metadata.Resource(coreResource("configmaps", "ConfigMap").GroupVersionResource).Namespace(s.id.Namespace)
}

func (s *store) get(ctx context.Context) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	found, err := s.configMaps().Get(ctx, s.id.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the status %s: %w", s.id, s.client.Essential(err))
	}
	return found, nil
}

func versionOf(found *unstructured.Unstructured) string {
	if found == nil {
		return ""
	}
	return found.GetResourceVersion()
}

// refresh reads the ConfigMap if it has changed. exists says which of the entries
// that only this process knows are of objects in the cluster.
func (s *store) refresh(ctx context.Context, exists func(object.ID) bool) error {
	if !s.loaded {
		if err := s.load(ctx, exists); err != nil {
			return err
		}
	}
	if err := s.watch.Follow(ctx, watch.Query{Resource: coreResource("configmaps", "ConfigMap"), One: s.id}); err != nil {
		s.loaded = false
		return fmt.Errorf("watch the status %s: %w", s.id, err)
	}
	if seen := s.watch.Get(s.id); seen == nil && s.current == nil || seen != nil && seen.ResourceVersion == versionOf(s.current) {
		return nil
	}
	return s.load(ctx, exists)
}

func (s *store) load(ctx context.Context, exists func(object.ID) bool) error {
	s.loaded = false
	found, err := s.get(ctx)
	if err != nil {
		return err
	}
	if found == nil {
		// If it was deleted, what is in memory is the best that there is.
		s.current, s.record.Hold, s.inventory.unsaved, s.loaded = nil, nil, true, true
		return nil
	}
	record, err := status.Parse(found.GetAnnotations())
	if err != nil {
		return err
	}
	stored, whole, err := s.readInventory(ctx, found)
	if err != nil {
		return err
	}
	// Another writer's inventory lacks what we made after its claim beat ours.
	for id, e := range s.inventory.entries {
		if _, listed := stored.entries[id]; !listed && (!whole || exists(id)) {
			stored.set(id, e)
		}
	}
	stored.sequence = max(stored.sequence, s.inventory.sequence)
	s.current, s.record, s.inventory, s.loaded = found, record, stored, true
	s.watch.Observe(found)
	return nil
}

// confirm checks, with the server itself, that the record is still the one read.
func (s *store) confirm(ctx context.Context) error {
	found, err := inTime(ctx, func(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
		return s.metadata().Get(ctx, s.id.Name, metav1.GetOptions{})
	})
	switch {
	case apierrors.IsNotFound(err) && s.current == nil:
		return nil
	case apierrors.IsNotFound(err), err == nil && found.ResourceVersion != versionOf(s.current):
		return ErrStale
	case err != nil:
		return fmt.Errorf("read the status %s: %w", s.id, err)
	}
	return nil
}

func (s *store) save(ctx context.Context, record status.Record) error {
	next := s.current.DeepCopy()
	if next == nil {
		next = newConfigMap(s.id.Name)
	}
	annotations := record.Over(next.GetAnnotations())
	if s.current != nil && !s.inventory.unsaved && maps.Equal(annotations, next.GetAnnotations()) {
		return nil
	}
	next.SetAnnotations(annotations)
	next.SetManagedFields(nil) // the server keeps its own
	var obsolete []string
	if s.inventory.unsaved {
		var err error
		if obsolete, err = s.writeInventory(ctx, next); err != nil {
			return fmt.Errorf("write the inventory in %s: %w", s.id.Namespace, err)
		}
	}
	saved, err := s.put(ctx, next)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return ErrStale
	} else if err != nil {
		s.loaded = false // it may have gone through
		return fmt.Errorf("write the status %s: %w", s.id, err)
	}
	s.current, s.record, s.inventory.unsaved = saved, record, false
	s.watch.Observe(saved)
	s.deleteParts(ctx, obsolete)
	return nil
}

// put updates a ConfigMap that was read, and creates one that was not.
func (s *store) put(ctx context.Context, configMap *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return inTime(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		if configMap.GetResourceVersion() != "" {
			return s.configMaps().Update(ctx, configMap, metav1.UpdateOptions{FieldManager: ownership.Status})
		}
		options := metav1.CreateOptions{FieldManager: ownership.Status}
		created, err := s.configMaps().Create(ctx, configMap, options)
		if !apierrors.IsNotFound(err) {
			return created, err
		}
		namespace := &unstructured.Unstructured{Object: object.Fields{"apiVersion": "v1", "kind": "Namespace", "metadata": object.Fields{"name": s.id.Namespace}}}
		_, err = s.client.Objects.Resource(coreResource("namespaces", "Namespace").GroupVersionResource).Create(ctx, namespace, options)
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, err
		}
		return s.configMaps().Create(ctx, configMap, options)
	})
}

func newConfigMap(name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: object.Fields{
		"apiVersion": "v1", "kind": "ConfigMap",
		"metadata": object.Fields{"name": name, "labels": object.Fields{"app.kubernetes.io/managed-by": "fleetloop"}},
	}}
}
