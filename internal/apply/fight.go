package apply

import "time"

const (
	// So many repairs of one object, each within fightWindow of the last, are a fight.
	// People get more, since a script of theirs ends by itself.
	repairsBeforeFight       = 5
	repairsBeforeFightByHand = 30
	fightWindow              = 30 * time.Second

	firstBackOff = 5 * time.Second
	maxBackOff   = 10 * time.Minute
)

// A fight counts one object's repairs in quick succession.
type fight struct {
	repairs int
	last    time.Time
	backOff time.Duration
	waited  bool // the back-off has been served, and the next repair may go ahead
}

// next returns until when a repair must wait, or zero if it may be made now.
func (f *fight) next(now time.Time, byHand bool) time.Time {
	if !f.waited && now.Sub(f.last) > fightWindow {
		*f = fight{}
	}
	limit := repairsBeforeFight
	if byHand {
		limit = repairsBeforeFightByHand
	}
	if f.repairs < limit || f.waited {
		f.repairs, f.last, f.waited = f.repairs+1, now, false
		return time.Time{}
	}
	f.backOff, f.waited = min(max(2*f.backOff, firstBackOff), maxBackOff), true
	return now.Add(f.backOff)
}
