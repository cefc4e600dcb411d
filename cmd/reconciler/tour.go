package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/secrets"
	"github.com/fleetloop/fleetloop/internal/status"
)

// maxVisits is high because most of a visit is waiting, for a dead site most of all.
const maxVisits = 256

// visitFlags are those of the commands that go to clusters without syncing them.
type visitFlags struct {
	accessFlags
	names    []string
	selector string
}

func (f *visitFlags) add(cmd *cobra.Command) {
	f.accessFlags.add(cmd)
	cmd.Flags().StringSliceVar(&f.names, "cluster", nil, "only the clusters with these `names`")
	cmd.Flags().StringVarP(&f.selector, "selector", "l", "", "only the clusters whose `labels` match, as in env=prod,region!=eu")
}

// A tour reaches some clusters of a fleet on disk, and keeps its clients between visits.
type tour struct {
	dir        *workdir
	clusters   []*fleet.Cluster
	kubeconfig *connect.Kubeconfig
	secrets    secrets.Dir

	mu      sync.Mutex
	clients map[string]*connect.Client
}

func (f *visitFlags) open(args []string) (t *tour, err error) {
	selector, err := labels.Parse(f.selector)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	t = &tour{clients: map[string]*connect.Client{}}
	if t.dir, err = openWorkdir(args); err != nil {
		return nil, err
	}
	if t.clusters, err = t.dir.pick(f.names); err != nil {
		return nil, err
	}
	// A cluster whose labels cannot be read might match, so it stays and is reported.
	t.clusters = slices.DeleteFunc(slices.Clone(t.clusters), func(c *fleet.Cluster) bool { return c.Err == nil && !selector.Matches(labels.Set(c.Labels)) })
	if len(t.clusters) == 0 {
		return nil, fmt.Errorf("no cluster matches; the fleet has %s", t.dir.names())
	}
	t.kubeconfig, t.secrets, err = f.load()
	return t, err
}

// visit calls do with the cluster's client. If either fails, it returns a record that says why.
func (t *tour) visit(cluster *fleet.Cluster, do func(*connect.Client) error) *status.Record {
	trouble := func(phase status.Phase, reason status.Reason, err error) *status.Record {
		return &status.Record{Cluster: cluster.Name, Phase: phase, Reason: reason, Message: err.Error()}
	}
	if cluster.Err != nil {
		return trouble(status.Unknown, status.InvalidConfig, cluster.Err)
	}
	client, err := t.client(cluster)
	if err != nil {
		return trouble(status.Unreachable, status.ConnectionFailed, err)
	}
	var format *status.FormatError
	switch err := do(client); {
	case err == nil:
		return nil
	case client.Unreachable(err) != nil:
		client.Close() // the connection may be dead without knowing it
		return trouble(status.Unreachable, status.ConnectionFailed, client.Unreachable(err))
	case errors.As(err, &format):
		return trouble(status.Unknown, status.NewerFormat, err)
	default:
		return trouble(status.Unknown, status.RecordFailed, err)
	}
}

func (t *tour) client(cluster *fleet.Cluster) (*connect.Client, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if client := t.clients[cluster.Name]; client != nil {
		return client, nil
	}
	settings, err := t.kubeconfig.Resolve(cluster.Connection, t.secrets)
	if err != nil {
		return nil, err
	}
	client, err := connect.New(settings)
	if err == nil {
		t.clients[cluster.Name] = client
	}
	return client, err
}

func (t *tour) close() {
	for _, client := range t.clients {
		client.Close()
	}
}
