// Package status is the record that each cluster keeps of itself, and its form
// as annotations on one ConfigMap.
package status

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/fleetloop/fleetloop/internal/object"
)

// Format is the version of the annotations and of the inventory beside them.
const Format = 1

// maxText bounds one annotation; all of them together may take 256 KiB.
const maxText = 8 << 10

// A Phase sums up a cluster in one word.
type Phase string

// The phases, of which a record has the first that applies.
const (
	Suspended   Phase = "Suspended"
	Failed      Phase = "Failed"
	Degraded    Phase = "Degraded"
	Drifted     Phase = "Drifted"
	Progressing Phase = "Progressing"
	Waiting     Phase = "Waiting"
	Ready       Phase = "Ready"

	// These two are never stored: there is nowhere to store them, or nothing yet.
	Unreachable Phase = "Unreachable"
	Unknown     Phase = "Unknown"
)

// A Reason is a stable word for scripts that says why a cluster is in its phase.
type Reason string

// The reasons, by phase.
const (
	SuspendedInGit Reason = "Suspended"
	Held           Reason = "Held" // Suspended for a cluster, Waiting for an object

	InvalidConfig   Reason = "InvalidConfig"
	RenderFailed    Reason = "RenderFailed"
	Rejected        Reason = "Rejected"
	ApplyFailed     Reason = "ApplyFailed"
	PruneFailed     Reason = "PruneFailed"
	RevisionUnknown Reason = "RevisionUnknown"
	Mismatch        Reason = "IdentityMismatch"
	NewerFormat     Reason = "NewerFormat"
	RecordFailed    Reason = "StatusFailed"

	Unhealthy Reason = "Unhealthy"

	DriftReported Reason = "DriftReported"
	Fight         Reason = "Fight"

	Applying         Reason = "Applying"
	WaitingForHealth Reason = "WaitingForHealth"

	PruneHeld    Reason = "PruneHeld"
	PruneBlocked Reason = "PruneBlocked"
	PruneWaiting Reason = "PruneWaiting"

	Synced Reason = "Synced"

	ConnectionFailed Reason = "ConnectionFailed"
	NeverSynced      Reason = "NeverSynced"
	TimedOut         Reason = "TimedOut"
)

// A Record tells one cluster's whole story.
type Record struct {
	Cluster string
	Source  string // the repo's first commit and the fleet's path in it
	Origin  string // a digest of the repo's address and ref

	Phase   Phase
	Reason  Reason
	Message string

	TargetRevision   string // seen
	ClaimedRevision  string // being written, or written; what repair enforces
	AppliedRevision  string // written whole
	HealthyRevision  string // last found healthy
	PassedRevision   string // last to finish its soak
	RejectedRevision string

	AppliedAt    time.Time
	HealthySince time.Time
	VerifiedAt   time.Time

	Objects          string
	LastDrift        string
	PruneApproval    string
	HeldDeletions    string // that need a person
	WaitingDeletions string // that go by themselves

	// Hold is written by people and only read by us.
	Hold *object.Hold
}

func (r *Record) texts() map[string]*string {
	return map[string]*string{
		"cluster": &r.Cluster, "source": &r.Source, "origin": &r.Origin,
		"phase": (*string)(&r.Phase), "reason": (*string)(&r.Reason), "message": &r.Message,
		"target-revision": &r.TargetRevision, "claimed-revision": &r.ClaimedRevision,
		"applied-revision": &r.AppliedRevision, "healthy-revision": &r.HealthyRevision,
		"passed-revision": &r.PassedRevision, "rejected-revision": &r.RejectedRevision,
		"objects": &r.Objects, "last-drift": &r.LastDrift,
		"prune-approval": &r.PruneApproval, "held-deletions": &r.HeldDeletions, "waiting-deletions": &r.WaitingDeletions,
	}
}

func (r *Record) times() map[string]*time.Time {
	return map[string]*time.Time{"applied-at": &r.AppliedAt, "healthy-since": &r.HealthySince, "verified-at": &r.VerifiedAt}
}

// A FormatError says that a later release wrote the record.
type FormatError struct{ Found string }

func (e *FormatError) Error() string {
	return fmt.Sprintf("the status has format %q, and this reconciler reads only format %d; upgrade it", e.Found, Format)
}

// Parse reads a status ConfigMap's annotations, and refuses a newer format.
func Parse(annotations map[string]string) (Record, error) {
	if found, ok := annotations[object.Prefix+"format"]; ok && found != strconv.Itoa(Format) {
		return Record{}, &FormatError{found}
	}
	r := Record{Hold: object.HoldOf(annotations)}
	for key, text := range r.texts() {
		*text = annotations[object.Prefix+key]
	}
	for key, at := range r.times() {
		*at, _ = time.Parse(time.RFC3339, annotations[object.Prefix+key]) // a mangled time reads as unset
	}
	return r, nil
}

// Values returns what is set, keyed like the annotations without their prefix.
func (r Record) Values() map[string]string {
	values := map[string]string{}
	for key, text := range r.texts() {
		if *text != "" {
			values[key] = OneLine(*text)
		}
	}
	for key, at := range r.times() {
		if !at.IsZero() {
			values[key] = at.UTC().Format(time.RFC3339)
		}
	}
	return values
}

// Over returns annotations with the record written over ours and the rest kept.
func (r Record) Over(annotations map[string]string) map[string]string {
	merged := map[string]string{}
	texts, times := r.texts(), r.times()
	for key, value := range annotations {
		name, prefixed := strings.CutPrefix(key, object.Prefix)
		if !prefixed || texts[name] == nil && times[name] == nil {
			merged[key] = value
		}
	}
	for key, value := range r.Values() {
		merged[object.Prefix+key] = value
	}
	merged[object.Prefix+"format"] = strconv.Itoa(Format)
	return merged
}

// Revisions lists the commits that the record names. It is never nil.
func (r Record) Revisions() []string {
	revisions := []string{}
	for _, revision := range []string{r.TargetRevision, r.ClaimedRevision, r.AppliedRevision, r.HealthyRevision, r.PassedRevision} {
		if revision != "" {
			revisions = append(revisions, revision)
		}
	}
	return revisions
}

// NeedsAttention reports whether someone has to act before the cluster can be Ready.
func (r Record) NeedsAttention() bool {
	switch r.Phase {
	case Ready, Suspended:
		return false
	case Progressing, Waiting:
		// Deletions can be held under a phase that comes before Waiting.
		return r.HeldDeletions != "" || r.Reason == TimedOut
	default:
		return true
	}
}

// OneLine makes text from a repo or a cluster safe to show: one line of bounded
// length, with nothing in it that a terminal would act on.
func OneLine(text string) string {
	text = strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
	}), " ")
	if len(text) > maxText {
		text = strings.ToValidUTF8(text[:maxText-3], "") + "..."
	}
	return text
}

// Short abbreviates a commit id for people.
func Short(revision string) string { return revision[:min(len(revision), 7)] }
