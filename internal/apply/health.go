package apply

import (
	"context"
	"errors"
	"time"

	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/watch"
)

// ruleRetry is when a health rule that ran out of time is tried again.
const ruleRetry = time.Minute

func (p *pass) assessHealth(ctx context.Context) {
	p.result.Total = len(p.items)
	for _, it := range p.items {
		switch health := p.health(ctx, it); {
		case health.State == interpret.Healthy:
			p.result.Healthy++
		case !p.isTolerated(it):
			p.result.Ailments = append(p.result.Ailments, Ailment{it.id, health})
		}
	}
}

// isTolerated reports whether an object is gone, and its drift mode says not to care.
func (p *pass) isTolerated(it *item) bool {
	return p.driftMode(it) == object.DriftIgnore && p.live.Get(it.id) == nil && !p.inventory.entries[it.id].Pending && it.mapped()
}

func (p *pass) firstAilment(ctx context.Context, items []*item) *Ailment {
	for _, it := range items {
		if health := p.health(ctx, it); health.State != interpret.Healthy && !p.isTolerated(it) {
			return &Ailment{it.id, health}
		}
	}
	return nil
}

// health judges the object as the set has it: an older version that is healthy does not count.
func (p *pass) health(ctx context.Context, it *item) interpret.Health {
	live, e := p.live.Get(it.id), p.inventory.entries[it.id]
	switch {
	case live != nil && live.Terminating:
		return interpret.Health{State: interpret.Progressing, Message: "it is being deleted"}
	case e.Pending && (live == nil || live.Digest != it.source.Digest()):
		return interpret.Health{State: interpret.Progressing, Message: "it has not been applied yet"}
	case live == nil && e.Finished != "":
		return interpret.Health{State: e.Finished, Message: "the job ended, and its time to live has removed it"}
	case live == nil:
		return interpret.Health{State: interpret.Missing, Message: "it is not in the cluster"}
	}
	health := p.liveHealth(ctx, it, live)
	if it.expires && hasOutcome(health) {
		p.inventory.edit(it.id, func(e *entry) { e.Finished = health.State })
	}
	return health
}

func (p *pass) liveHealth(ctx context.Context, it *item, live *watch.Live) interpret.Health {
	if live.Body == nil {
		return interpret.Health{State: interpret.Healthy}
	}
	m := p.remember(it.id)
	if m.healthOf == live.ResourceVersion && (m.healthExpires.IsZero() || p.now.Before(m.healthExpires)) {
		p.result.recheckAt(m.healthExpires)
		return m.health
	}
	fields, err := object.Parse(live.Body)
	if err == nil {
		m.health, err = p.Set.Rules.Health(ctx, fields)
	}
	m.healthOf, m.healthExpires = live.ResourceVersion, time.Time{}
	if err != nil {
		m.health = interpret.Health{State: interpret.Degraded, Message: err.Error()}
		if rule := new(interpret.RuleError); !errors.As(err, &rule) || !rule.Lasting {
			m.healthExpires = time.Now().Add(ruleRetry)
			p.result.recheckAt(m.healthExpires)
		}
	}
	return m.health
}

// hasEnded reports whether a Job that is gone was removed by its time to live, and
// notes how it ended. One that went while nobody watched is taken to have
// succeeded: to run a migration twice is the worse mistake.
func (p *pass) hasEnded(ctx context.Context, it *item) bool {
	e := p.inventory.entries[it.id]
	if last := p.live.TakeDeletedJob(it.id); last != nil {
		fields, _ := object.Parse(last.Body)                        // without a body it has not ended
		delete(object.Map(fields, "metadata"), "deletionTimestamp") // its removal says nothing of its run
		if health, err := p.Set.Rules.Health(ctx, fields); err == nil && fields != nil && hasOutcome(health) {
			e.Finished = health.State
		} else {
			e.Seal = broken
		}
	} else if e.Finished == "" && e.Seal != broken && p.blind[it.id.GroupKind()] == nil {
		e.Finished = interpret.Healthy
	}
	p.inventory.set(it.id, e)
	return e.Finished != ""
}

func hasOutcome(health interpret.Health) bool {
	return health.State == interpret.Healthy || health.State == interpret.Degraded
}
