package apply

import (
	"slices"
	"time"

	"github.com/fleetloop/fleetloop/internal/ownership"
)

const (
	// So many repairs of one object, each within fightWindow of the last, are a fight.
	// It takes more unless a controller keeps coming back to the same fields.
	repairsOfSameFields = 5
	repairsOfAnything   = 30
	fightWindow         = 30 * time.Second

	firstBackOff = 5 * time.Second
	maxBackOff   = 10 * time.Minute
)

// A fight counts one object's repairs in quick succession.
type fight struct {
	repairs int
	repeats int // of the latest repairs, how many were of fields
	fields  []string
	last    time.Time
	backOff time.Duration
	waited  bool // the back-off has been served, and the next repair may go ahead
}

// next returns until when a repair must wait, or zero if it may be made now.
func (f *fight) next(now time.Time, drift *Drift) time.Time {
	if !f.waited && now.Sub(f.last) > fightWindow {
		*f = fight{}
	}
	byController := slices.ContainsFunc(drift.Managers, func(manager string) bool { return !ownership.IsByHand(manager) })
	if !byController || !slices.Equal(f.fields, drift.Fields) {
		f.repeats, f.fields = 0, drift.Fields
	}
	if f.repeats < repairsOfSameFields && f.repairs < repairsOfAnything || f.waited {
		f.repairs, f.repeats, f.last, f.waited = f.repairs+1, f.repeats+1, now, false
		return time.Time{}
	}
	f.backOff, f.waited = min(max(2*f.backOff, firstBackOff), maxBackOff), true
	return now.Add(f.backOff)
}
