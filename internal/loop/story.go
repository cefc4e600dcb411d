package loop

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/status"
)

const (
	maxNamedInMessage = 15
	maxListedPending  = 100
)

// A story turns what the applier did in one pass into the cluster's record.
type story struct {
	record    status.Record
	lastDrift *string
	outcome   Outcome

	checked bool // an apply or a repair ran to its end
	result  apply.Result
	aside   string // added to a rejection's message
}

// collect keeps what happened, even if the pass is then cut short.
func (s *story) collect(result apply.Result) {
	s.outcome.Changes = append(s.outcome.Changes, result.Changes...)
	s.outcome.Drift = append(s.outcome.Drift, result.NewDrift...)
	if len(result.NewDrift) > 0 {
		*s.lastDrift = slices.MaxFunc(result.NewDrift, func(a, b apply.Drift) int { return a.At.Compare(b.At) }).String()
	}
}

func (s *story) applied(revision string, result apply.Result) {
	r := &s.record
	r.ClaimedRevision, r.RejectedRevision = revision, ""
	if r.AppliedRevision != revision && result.FullyApplied {
		r.AppliedRevision, r.AppliedAt = revision, time.Now()
	}
	pruning := result.Pruning
	r.PruneApproval = pruning.Token
	r.HeldDeletions = list(slices.Concat(pruning.Held.IDs, pruning.Blocked.IDs), maxListedPending)
	r.WaitingDeletions = list(pruning.Waiting.IDs, maxListedPending)
	s.repaired(result)
}

func (s *story) repaired(result apply.Result) {
	s.checked, s.result = true, result
	r := &s.record
	r.Objects = fmt.Sprintf("%d/%d healthy", result.Healthy, result.Total)
	if len(result.Ailments) > 0 || r.AppliedRevision != r.ClaimedRevision {
		r.HealthySince = time.Time{}
	} else if r.HealthyRevision != r.AppliedRevision || r.HealthySince.IsZero() {
		r.HealthyRevision, r.PassedRevision, r.HealthySince = r.AppliedRevision, r.AppliedRevision, time.Now()
	}
}

// conclude picks the first phase that applies.
func (s *story) conclude(rejected rejection) Outcome {
	o, result := s.outcome, s.result
	if *s.lastDrift != "" {
		s.record.LastDrift = *s.lastDrift
	}
	failures := slices.Concat(result.Failures, result.Pruning.Failures)
	o.Failures = slices.Concat(rejected.causes, failureMessages(failures))
	o.retry = len(failures) > 0 || rejected.revision != "" && !rejected.lasting
	o.MayPass = rejected.revision == "" && slices.ContainsFunc(failures, func(f apply.Failure) bool { return !f.Definite })
	o.Unfinished = result.Gate != nil && len(failures) == 0 && !isHeld(result, result.Gate.ID)
	o.recheckAt, o.Record = result.RecheckAt, s.record
	r := &o.Record
	if rejected.revision != "" {
		r.RejectedRevision = rejected.revision
		r.Phase, r.Reason, r.Message = status.Failed, rejected.reason, firstOf(rejected.causes)
		if s.aside != "" {
			r.Message += "; " + s.aside
		} else if r.ClaimedRevision != "" {
			r.Message += "; the cluster stays at " + status.Short(r.ClaimedRevision)
		}
		return o
	}
	r.Phase, r.Reason, r.Message = diagnose(result)
	if _, reason, pending := diagnosePruning(result.Pruning); r.Phase != status.Failed && r.Reason != reason && pending != "" {
		r.Message += "; " + pending
	}
	if r.Reason != status.Held && len(result.Held) > 0 {
		r.Message += "; " + describeHeld(result.Held)
	}
	if r.Phase == status.Ready {
		r.Message = "applied " + status.Short(r.AppliedRevision) + ", and it is healthy"
	}
	return o
}

func diagnose(result apply.Result) (status.Phase, status.Reason, string) {
	var degraded, progressing []string
	for _, ailment := range result.Ailments {
		if ailment.State == interpret.Degraded {
			degraded = append(degraded, describeAilment(ailment))
		} else if !isHeld(result, ailment.ID) {
			progressing = append(progressing, describeAilment(ailment))
		}
	}
	switch {
	case len(result.Failures) > 0:
		return status.Failed, status.ApplyFailed, firstOf(failureMessages(result.Failures))
	case len(result.Pruning.Failures) > 0:
		return status.Failed, status.PruneFailed, firstOf(failureMessages(result.Pruning.Failures))
	case degraded != nil:
		return status.Degraded, status.Unhealthy, firstOf(degraded)
	case len(result.Unrepaired) > 0:
		return diagnoseDrift(result.Unrepaired)
	case result.Gate != nil:
		return status.Progressing, status.WaitingForHealth, describeAilment(*result.Gate) + "; objects of a later order wait for it"
	case progressing != nil:
		return status.Progressing, status.WaitingForHealth, firstOf(progressing)
	case len(result.Held) > 0 && len(result.Pruning.Held.IDs) == 0:
		return status.Waiting, status.Held, describeHeld(result.Held)
	}
	return diagnosePruning(result.Pruning)
}

func isHeld(result apply.Result, id object.ID) bool {
	return slices.ContainsFunc(result.Held, func(held apply.HeldObject) bool { return held.ID == id })
}

func diagnoseDrift(unrepaired []apply.Drift) (status.Phase, status.Reason, string) {
	var reported []string
	for _, drift := range unrepaired {
		if !drift.BackOff.IsZero() {
			return status.Drifted, status.Fight, fmt.Sprintf("%s, as after each repair by fleetloop, which backs off until %s; take the field out of Git or keep it with a Retain rule",
				drift.What(), drift.BackOff.UTC().Format(time.RFC3339))
		}
		reported = append(reported, drift.What()+"; drift is set to report, so undo the change or put it in Git")
	}
	return status.Drifted, status.DriftReported, firstOf(reported)
}

// diagnosePruning has an empty message when the cluster is Ready.
func diagnosePruning(p apply.Pruning) (status.Phase, status.Reason, string) {
	describe := func(backlog apply.Backlog, state string) string {
		return fmt.Sprintf("%s %s because %s: %s", count(len(backlog.IDs), "deletion"), state, backlog.Why, list(backlog.IDs, maxNamedInMessage))
	}
	approve := "add the token " + p.Token + " to prune.approve in fleet.yaml"
	switch {
	case len(p.Held.IDs) > 0:
		return status.Waiting, status.PruneHeld, describe(p.Held, "held") + "; if that is meant, " + approve
	case len(p.Blocked.IDs) > 0:
		return status.Waiting, status.PruneBlocked, describe(p.Blocked, "refused") + "; put it back in Git, or remove what it holds"
	case len(p.Waiting.IDs) > 0 && p.Token != "":
		return status.Waiting, status.PruneWaiting, describe(p.Waiting, "waiting") + "; to delete now, " + approve
	case len(p.Waiting.IDs) > 0:
		return status.Waiting, status.PruneWaiting, describe(p.Waiting, "waiting")
	}
	return status.Ready, status.Synced, ""
}

func describeAilment(a apply.Ailment) string {
	return strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", a.ID, a.State, a.Message), ": ")
}

func describeHeld(held []apply.HeldObject) string {
	var all []string
	for _, one := range held {
		all = append(all, fmt.Sprintf("%s is held %s", one.ID, one.Hold))
	}
	return firstOf(all)
}

func failureMessages(failures []apply.Failure) (messages []string) {
	for _, failure := range failures {
		messages = append(messages, failure.Message)
	}
	return messages
}

func messagesOf(err error) (messages []string) {
	for _, part := range document.Split(err) {
		messages = append(messages, part.Error())
	}
	return messages
}

func firstOf(messages []string) string {
	if len(messages) < 2 {
		return strings.Join(messages, "")
	}
	return fmt.Sprintf("%s (and %d more)", messages[0], len(messages)-1)
}

func list(ids []object.ID, limit int) string {
	var names []string
	for _, id := range ids[:min(len(ids), limit)] {
		names = append(names, id.String())
	}
	if len(ids) > limit {
		names = append(names, fmt.Sprintf("and %d more", len(ids)-limit))
	}
	return strings.Join(names, ", ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
