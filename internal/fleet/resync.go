package fleet

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // a minimal image has no zone database

	"github.com/robfig/cron/v3"
)

// Resync is the schedule of full checks.
type Resync struct{ schedule cron.Schedule }

// ParseResync reads a cron expression, in UTC unless it names a zone.
func ParseResync(text string) (Resync, error) {
	words := strings.Fields(text)
	invalid := func(cause string) (Resync, error) {
		return Resync{}, fmt.Errorf(`%q is not a schedule: %s; write five cron fields, or "@every 1h"`, text, cause)
	}
	// The parser panics on a zone with nothing after it.
	if len(words) == 0 || len(words) == 1 && strings.Contains(words[0], "TZ=") {
		return invalid("it has no times")
	}
	// It also rounds a zero or negative period up to one second.
	if i := len(words) - 2; i >= 0 && words[i] == "@every" {
		if period, err := time.ParseDuration(words[i+1]); err == nil && period < time.Second {
			return invalid("the period is under a second")
		}
	}
	schedule, err := cron.ParseStandard(strings.Join(words, " "))
	if err != nil {
		return invalid(err.Error())
	}
	// Four years from a leap year's start hold every date that exists.
	if schedule.Next(time.Date(2028, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return invalid("it never fires")
	}
	return Resync{schedule}, nil
}

// Period is the time between the two firings that follow t.
func (r Resync) Period(t time.Time) time.Duration {
	first := r.schedule.Next(t.UTC())
	return r.schedule.Next(first).Sub(first)
}

// Next returns when a cluster that was last checked at last is due again. Each
// cluster has a fixed place in the period, so that a fleet's checks are spread.
func (r Resync) Next(cluster string, last time.Time) time.Time {
	sum := sha256.Sum256([]byte(cluster))
	share := float64(binary.BigEndian.Uint32(sum[:])) / (1 << 32)
	last = last.UTC()
	start := r.schedule.Next(last.Add(-r.Period(last)))
	if every, ok := r.schedule.(cron.ConstantDelaySchedule); ok {
		start = last.Truncate(every.Delay) // @every counts from whatever time it is given
	}
	for !start.IsZero() {
		end := r.schedule.Next(start)
		period := end.Sub(start)
		// A check that has just run, such as the first, is not repeated at once.
		if due := start.Add(time.Duration(share * float64(period))); due.Sub(last) > period/2 {
			return due
		}
		start = end
	}
	return last.AddDate(1, 0, 0)
}
