package connect

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// A Resource is where a kind lives in the API.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
	Watchable  bool
}

// APIs are the kinds that a cluster served at one moment.
type APIs struct {
	resources map[schema.GroupKind][]Resource // in the server's order of preference
	down      map[string]bool
}

// Discover asks what the cluster serves. A group that fails to answer is not an
// error here: it is [APIs.Down], which is not the same as absent.
func (c *Client) Discover(ctx context.Context) (*APIs, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	apis := &APIs{resources: map[schema.GroupKind][]Resource{}, down: map[string]bool{}}
	_, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, c.discovery)
	var partial *discovery.ErrGroupDiscoveryFailed
	if errors.As(err, &partial) {
		for version := range partial.Groups {
			apis.down[version.Group] = true
		}
	} else if err != nil {
		return nil, err
	}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue
		}
		for _, served := range list.APIResources {
			if strings.Contains(served.Name, "/") {
				continue
			}
			kind := schema.GroupKind{Group: version.Group, Kind: served.Kind}
			apis.resources[kind] = append(apis.resources[kind], Resource{
				GroupVersionResource: version.WithResource(served.Name), Kind: served.Kind,
				Namespaced: served.Namespaced, Watchable: slices.Contains(served.Verbs, "watch"),
			})
		}
	}
	return apis, nil
}

// Versions returns a kind's resource in each version that is served, best first.
func (a *APIs) Versions(kind schema.GroupKind) []Resource { return a.resources[kind] }

// Down reports whether a group is registered but did not say what it serves.
func (a *APIs) Down(group string) bool { return a.down[group] }
