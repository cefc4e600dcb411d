package object

import "time"

// A Hold is a person's request to keep hands off a live object or a cluster.
type Hold struct {
	Reason string
	Until  time.Time // zero: until it is lifted
}

// HoldOf reads the hold annotations, and returns nil without one. A hold whose
// end does not parse never ends: letting go early is the dangerous mistake.
func HoldOf(annotations map[string]string) *Hold {
	reason, held := annotations[HoldAnnotation]
	if !held {
		return nil
	}
	hold := &Hold{Reason: reason}
	if text, ok := annotations[HoldUntilAnnotation]; ok {
		until, err := time.Parse(time.RFC3339, text)
		if err != nil {
			hold.Reason += "; its hold-until is not an RFC 3339 time, so it does not expire"
		}
		hold.Until = until
	}
	return hold
}

// Active reports whether there is a hold and it has not expired.
func (h *Hold) Active(now time.Time) bool {
	return h != nil && (h.Until.IsZero() || now.Before(h.Until))
}

// String completes the sentence "X is held".
func (h *Hold) String() string {
	if h.Until.IsZero() {
		return "(" + h.Reason + ") until the hold is lifted"
	}
	return "(" + h.Reason + ") until " + h.Until.UTC().Format(time.RFC3339)
}
