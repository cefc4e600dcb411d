package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/internal/status"
)

// A survey is status --object: one object on each cluster whose overlay has it.
type survey struct {
	tour     *tour
	ref      string
	clusters []*fleet.Cluster
	subjects map[string]subject
}

// A subject is the object as one cluster's overlay has it, or why that is not known.
type subject struct {
	desired object.Object
	rules   *interpret.Rules
	err     error
}

// A view is the object on one cluster.
type view struct {
	Cluster string          `json:"cluster"`
	Health  string          `json:"health"`
	Message string          `json:"message,omitempty"`
	Status  json.RawMessage `json:"status,omitempty"`

	exists bool
}

func newSurvey(ctx context.Context, tour *tour, renderer *render.Renderer, ref string) (*survey, error) {
	parts := strings.Split(ref, "/")
	if len(parts) != 2 && len(parts) != 3 {
		return nil, errors.New("--object takes KIND/NAMESPACE/NAME, or KIND/NAME for a kind without namespaces")
	}
	matches := func(o object.Object) bool {
		return (strings.EqualFold(parts[0], o.ID.Kind) || strings.EqualFold(parts[0], o.ID.Type())) && o.ID.Name == parts[len(parts)-1] &&
			(len(parts) == 2 || parts[1] == "" || parts[1] == o.ID.NamespaceOrDefault())
	}
	subjects, err := forEach(ctx, tour.clusters, 2*runtime.GOMAXPROCS(0), func(cluster *fleet.Cluster) *subject {
		set, err := renderer.Render(ctx, tour.dir.tree, cluster)
		if err != nil {
			return &subject{err: err}
		}
		switch found := slices.DeleteFunc(slices.Clone(set.Objects), func(o object.Object) bool { return !matches(o) }); len(found) {
		case 0:
			return nil
		case 1:
			return &subject{desired: found[0], rules: set.Rules}
		default:
			return &subject{err: fmt.Errorf("%s is ambiguous; write it like %s/%s/%s", ref, found[0].ID.Type(), found[0].ID.Namespace, found[0].ID.Name)}
		}
	})
	s := &survey{tour: tour, ref: ref, subjects: map[string]subject{}}
	for i, cluster := range tour.clusters {
		if subjects[i] != nil {
			s.clusters, s.subjects[cluster.Name] = append(s.clusters, cluster), *subjects[i]
		}
	}
	if err == nil && s.clusters == nil {
		err = fmt.Errorf("no cluster's overlay has %s; reconciler render shows the final names", ref)
	}
	return s, err
}

func (s *survey) show(ctx context.Context, out io.Writer, asJSON bool) error {
	views, err := forEach(ctx, s.clusters, maxVisits, func(cluster *fleet.Cluster) view { return s.look(ctx, cluster) })
	if err != nil {
		return err
	}
	sum, sumErr := s.aggregate(ctx, views)
	if asJSON {
		err = writeJSON(out, struct {
			Object     string          `json:"object"`
			Clusters   []view          `json:"clusters"`
			Aggregated json.RawMessage `json:"aggregatedStatus"`
		}{s.ref, views, sum})
	} else {
		err = printViews(out, views, sum)
	}
	if err == nil && (sumErr != nil || slices.ContainsFunc(views, func(v view) bool { return v.Health != string(interpret.Healthy) })) {
		return found{sumErr}
	}
	return err
}

func (s *survey) look(ctx context.Context, cluster *fleet.Cluster) view {
	subject, v := s.subjects[cluster.Name], view{Cluster: cluster.Name, Health: string(interpret.Unknown)}
	if subject.err != nil {
		v.Message = subject.err.Error()
		return v
	}
	var live object.Fields
	if trouble := s.tour.visit(cluster, func(client *connect.Client) (err error) {
		live, err = fetch(ctx, client, subject.desired)
		return err
	}); trouble != nil {
		v.Health, v.Message = string(trouble.Phase), trouble.Message
		return v
	} else if live == nil {
		v.Health, v.Message = string(interpret.Missing), "it is not in the cluster"
		return v
	}
	health, err := subject.rules.Health(ctx, live)
	if err == nil && !subject.desired.ID.IsSecret() { // a rule could reflect its data
		v.Status, err = subject.rules.Status(ctx, live)
	}
	if v.exists, v.Health, v.Message = true, string(health.State), health.Message; err != nil {
		v.Health, v.Message = string(interpret.Unknown), err.Error()
	}
	return v
}

// fetch returns nil if the cluster does not have the object, or its kind.
func fetch(ctx context.Context, client *connect.Client, desired object.Object) (object.Fields, error) {
	apis, err := client.Discover(ctx)
	if err != nil {
		return nil, err
	} else if apis.Down(desired.ID.Group) {
		return nil, fmt.Errorf("the API group %s is not answering", desired.ID.Group)
	}
	ctx, cancel := context.WithTimeout(ctx, connect.RequestTimeout)
	defer cancel()
	for _, resource := range apis.Versions(desired.ID.GroupKind()) {
		if id := desired.ID.Scoped(resource.Namespaced); resource.Version == desired.Version {
			live, err := client.Objects.Resource(resource.GroupVersionResource).Namespace(id.Namespace).Get(ctx, id.Name, metav1.GetOptions{})
			if err == nil {
				return live.Object, nil
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return nil, nil
}

// aggregate sums by the rules of the first cluster that has any. It is nil for a kind that has none.
func (s *survey) aggregate(ctx context.Context, views []view) (json.RawMessage, error) {
	var items []interpret.StatusItem
	for _, v := range views {
		// Karmada's scripts know these three words.
		health := map[bool]string{true: "Healthy", false: "Unhealthy"}[v.Health == string(interpret.Healthy)]
		if !v.exists {
			health = "Unknown"
		}
		items = append(items, interpret.StatusItem{ClusterName: v.Cluster, Status: v.Status, Applied: v.exists, Health: health})
	}
	for _, cluster := range s.clusters {
		subject := s.subjects[cluster.Name]
		if subject.err != nil || subject.desired.ID.IsSecret() {
			continue
		}
		summed, err := subject.rules.Aggregate(ctx, subject.desired.Fields(), items)
		if err == nil {
			return json.Marshal(summed["status"])
		} else if !errors.Is(err, interpret.ErrNoRule) {
			return nil, err
		}
	}
	return nil, nil
}

func printViews(out io.Writer, views []view, sum json.RawMessage) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CLUSTER\tHEALTH\tSTATUS\tMESSAGE")
	healthy := 0
	for _, v := range views {
		if v.Health == string(interpret.Healthy) {
			healthy++
		}
		fmt.Fprintln(table, row(v.Cluster, v.Health, brief(v.Status), v.Message))
	}
	fmt.Fprintln(table, row("(fleet)", fmt.Sprintf("%d/%d healthy", healthy, len(views)), brief(sum), ""))
	return table.Flush()
}

// brief shows a status's plain values on one line. -o json has the rest.
func brief(text json.RawMessage) string {
	var fields map[string]json.RawMessage
	if json.Unmarshal(text, &fields) != nil {
		return status.OneLine(string(text))
	}
	var plain, nested []string
	for key, value := range fields {
		if pair := key + "=" + string(bytes.Trim(value, `"`)); value[0] == '{' || value[0] == '[' {
			nested = append(nested, pair)
		} else {
			plain = append(plain, pair)
		}
	}
	if plain == nil {
		plain = nested
	}
	slices.Sort(plain)
	return strings.Join(plain, " ")
}
