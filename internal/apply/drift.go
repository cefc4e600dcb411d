package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/ownership"
	"github.com/fleetloop/fleetloop/internal/watch"
)

// maxNamedFields bounds the paths in one message.
const maxNamedFields = 8

// A Drift is one object that stopped matching Git. It holds no values.
type Drift struct {
	ID       object.ID
	Deleted  bool
	Fields   []string
	Managers []string // empty if the change left no name, as removing a field does
	At       time.Time

	Repaired bool
	// BackOff is until when repair stays out of a fight over the object.
	BackOff time.Time
}

// What says what happened to the object, who did it and when.
func (d Drift) What() string {
	at := d.At.UTC().Format(time.RFC3339)
	if d.Deleted {
		return fmt.Sprintf("%s was deleted at %s", d.ID, at)
	}
	fields := strings.Join(d.Fields[:min(len(d.Fields), maxNamedFields)], ", ")
	if more := len(d.Fields) - maxNamedFields; more > 0 {
		fields += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf("%s: %s changed by %s at %s", d.ID, fields, cmp.Or(strings.Join(d.Managers, " and "), "an unknown manager"), at)
}

func (d Drift) String() string {
	if d.Repaired {
		return d.What() + "; repaired"
	}
	return d.What() + "; not repaired"
}

func (p *pass) driftMode(it *item) object.DriftMode { return cmp.Or(it.drift, p.Drift) }

// isKnownDrift accounts for drift that was judged before and is still not to be repaired.
func (p *pass) isKnownDrift(it *item, live *watch.Live, m *memory) bool {
	if m.drift == nil {
		return false
	}
	drift := *m.drift
	if p.driftMode(it) == object.DriftReport {
		if drift.BackOff = (time.Time{}); p.Full || m.driftOf != it.attempt(live) || live != nil && live.Unexplained {
			return false
		}
	} else if !p.now.Before(drift.BackOff) {
		return false
	}
	p.result.Unrepaired = append(p.result.Unrepaired, drift)
	p.result.recheckAt(drift.BackOff)
	return true
}

// judge has the server say whether a suspect differs from Git, and repairs it if it may.
func (p *pass) judge(ctx context.Context, it *item) error {
	p.mu.Lock()
	revision := cmp.Or(p.inventory.entries[it.id].Revision, p.Revision)
	p.mu.Unlock()
	trial := &write{pass: p, item: it, revision: revision, dryRun: true}
	drift, err := trial.findDrift(ctx)
	if err != nil {
		return err
	}
	var live *watch.Live
	if trial.observed != nil {
		live = watch.Summarize(trial.observed, p.fleet, false)
	}
	if drift != nil && p.mayRepair(it, drift) {
		repair := &write{pass: p, item: it, revision: revision, observed: trial.observed}
		if err := repair.run(ctx); err != nil {
			return err
		}
		live, drift.Repaired, trial.observed = repair.written, true, repair.reply
	}
	if p.noteDrift(it, live, drift) {
		p.announce(ctx, it, *drift, trial.observed)
	}
	return nil
}

// findDrift returns nil if applying the object would change nothing.
func (w *write) findDrift(ctx context.Context) (*Drift, error) {
	if err := w.read(ctx); err != nil {
		return nil, err
	}
	var err error
	if w.observed != nil {
		err = w.run(ctx)
	}
	drift := &Drift{ID: w.id, At: w.now}
	if w.observed == nil && err == nil {
		drift.Deleted = true
		return drift, nil
	}
	entries := ownership.Entries(nil)
	if w.observed != nil {
		entries = w.observed.GetManagedFields()
	}
	switch {
	case errors.Is(err, errNeedsCure) || apierrors.IsInvalid(err):
		// The edit does not even merge with Git's version. Compare with that instead.
		body, err := w.body(ctx)
		if err != nil {
			return nil, err
		}
		drift.Fields = changedFields(w.observed.Object, body, false)
		if len(drift.Fields) == 0 {
			drift.Fields = []string{"a field that Git does not have"}
		}
		drift.Managers = entries.LatestOther(w.fleet)
		return drift, nil
	case err != nil:
		return nil, err
	}
	blame := entries.Blame(w.fleet, ownership.Entries(w.reply.GetManagedFields()).Owned(w.fleet))
	drift.Fields = slices.Concat(changedFields(w.observed.Object, w.reply.Object, true), blame.Fields)
	if len(drift.Fields) == 0 && !entries.AppliedBy(w.fleet) {
		drift.Fields = []string{"metadata.managedFields"} // without our entry, nothing could be pruned
	}
	if len(drift.Fields) == 0 {
		return nil, nil
	}
	drift.Managers, drift.At = blame.Managers, cmp.Or(blame.At, w.now)
	return drift, nil
}

func (p *pass) mayRepair(it *item, drift *Drift) bool {
	if p.driftMode(it) != object.DriftRepair {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	drift.BackOff = p.remember(it.id).fight.next(time.Now(), drift)
	return drift.BackOff.IsZero()
}

// noteDrift records a verdict, and reports whether it is news.
func (p *pass) noteDrift(it *item, live *watch.Live, drift *Drift) (news bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.remember(it.id)
	known := m.drift
	m.drift = nil
	p.inventory.edit(it.id, func(e *entry) {
		if e.Seal = broken; drift == nil || drift.Repaired {
			e.Seal, e.Trace = it.seal(live), live.Trace
		}
	})
	if drift == nil {
		return false
	}
	if drift.Repaired {
		p.result.Changes = append(p.result.Changes, Change{it.id, Repaired})
	} else {
		if known != nil && slices.Equal(known.Fields, drift.Fields) && slices.Equal(known.Managers, drift.Managers) && drift.Managers == nil {
			drift.At = known.At // found again, not done again
		}
		m.drift, m.driftOf = drift, it.attempt(p.live.Get(it.id))
		p.result.Unrepaired = append(p.result.Unrepaired, *drift)
		p.result.recheckAt(drift.BackOff)
		if known != nil && known.String() == drift.String() || drift.String() == p.store.record.LastDrift {
			return false
		}
	}
	p.result.NewDrift = append(p.result.NewDrift, *drift)
	return true
}

// announce leaves an Event on the object. It may fail: the status and the log say the same.
func (p *pass) announce(ctx context.Context, it *item, drift Drift, live *unstructured.Unstructured) {
	subject := object.Fields{"apiVersion": it.resource.GroupVersion().String(), "kind": it.id.Kind, "namespace": it.id.Namespace, "name": it.id.Name}
	if live != nil {
		subject["uid"] = string(live.GetUID())
	}
	reason, now := "DriftDetected", time.Now().UTC().Format(time.RFC3339)
	if drift.Repaired {
		reason = "DriftRepaired"
	}
	event := &unstructured.Unstructured{Object: object.Fields{
		"apiVersion": "v1", "kind": "Event", "metadata": object.Fields{"generateName": "fleetloop-"},
		"involvedObject": subject, "type": "Warning", "reason": reason, "message": drift.String(),
		"source": object.Fields{"component": "fleetloop"}, "firstTimestamp": now, "lastTimestamp": now, "count": int64(1),
	}}
	_, _ = inTime(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		events := p.client.Objects.Resource(coreResource("events", "Event").GroupVersionResource)
		return events.Namespace(it.id.NamespaceOrDefault()).Create(ctx, event, metav1.CreateOptions{})
	})
}
