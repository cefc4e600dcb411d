// Package fleet reads a fleet repo's own files, fleet.yaml and each
// cluster.yaml, and checks them. Start at [Load].
package fleet

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetloop/fleetloop/internal/object"
)

// The API of fleetloop's own kinds.
const (
	Group      = "fleetloop.dev"
	APIVersion = Group + "/v1alpha1"
)

// Header is what every file of ours starts with.
type Header struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   Metadata `json:"metadata"`
}

// Metadata names a fleet or a cluster.
type Metadata struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// FleetSpec is the spec of fleet.yaml.
type FleetSpec struct {
	StatusNamespace string            `json:"statusNamespace"`
	Suspend         bool              `json:"suspend"`
	ClusterDefaults []ClusterDefaults `json:"clusterDefaults"`
	Resync          string            `json:"resync"`
	Prune           PruneSpec         `json:"prune"`

	Waves     struct{} `json:"waves" unsupported:"waves"`
	Windows   struct{} `json:"windows" unsupported:"windows"`
	Overrides struct{} `json:"overrides" unsupported:"overrides"`
}

// ClusterDefaults go beneath the spec of each cluster that Selector matches.
type ClusterDefaults struct {
	Selector *metav1.LabelSelector `json:"selector"`
	Spec     ClusterSpec           `json:"spec"`
}

// PruneSpec is the deletion budget as written.
type PruneSpec struct {
	MaxObjects *int           `json:"maxObjects"`
	MaxPercent *int           `json:"maxPercent"`
	Protect    []string       `json:"protect"`
	Approve    []ApprovalSpec `json:"approve"`
}

// An ApprovalSpec releases one exact set of deletions.
type ApprovalSpec struct {
	Token    string                `json:"token"`
	Until    string                `json:"until"`
	Selector *metav1.LabelSelector `json:"selector"`
}

// ClusterSpec is the spec of a cluster.yaml. Pointers tell unset from false.
type ClusterSpec struct {
	Overlay    string            `json:"overlay"`
	Connection ConnectionSpec    `json:"connection"`
	Vars       map[string]string `json:"vars"`
	Drift      object.DriftMode  `json:"drift"`
	Suspend    *bool             `json:"suspend"`

	Nodes    struct{} `json:"nodes" unsupported:"scheduling review"`
	Revision struct{} `json:"revision" unsupported:"pinning a cluster to a revision"`
}

// ConnectionSpec says how to reach a cluster.
type ConnectionSpec struct {
	Context     string            `json:"context"`
	InCluster   *bool             `json:"inCluster"`
	ProxyURL    string            `json:"proxyURL"`
	ProxyHeader map[string]string `json:"proxyHeader"`
	ProxySecret string            `json:"proxySecret"`
}

// Direct is the proxyURL that turns every proxy off.
const Direct = "direct"
