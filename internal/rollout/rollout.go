// Package rollout decides which commit each cluster may have. It is pure: the
// clusters' records and a clock go in, so a restart loses nothing.
package rollout

import (
	"time"

	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/status"
)

// A Decision is what one cluster may do now.
type Decision struct {
	// Commit is where the cluster's workloads come from. Empty means hands off.
	Commit string
	// Reason and Message say why it is not the head.
	Reason  status.Reason
	Message string
	// Until is when the decision changes by itself; zero if it does not.
	Until time.Time
}

// Decide gives a cluster the head, unless it is held or suspended.
func Decide(head string, cluster *fleet.Cluster, record status.Record, now time.Time) Decision {
	switch {
	case record.Hold.Active(now):
		return Decision{
			Reason: status.Held, Until: record.Hold.Until,
			Message: "the cluster is held " + record.Hold.String() + ", so nothing is applied or repaired",
		}
	case cluster.Suspend:
		return Decision{Reason: status.SuspendedInGit, Message: "suspend is set, so nothing is applied or repaired; remove it from cluster.yaml or fleet.yaml to resume"}
	}
	return Decision{Commit: head}
}
