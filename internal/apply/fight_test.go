package apply

import (
	"fmt"
	"testing"
	"time"
)

func TestFightTakesRepeatsAndItsBackOffGrows(t *testing.T) {
	for name, c := range map[string]struct {
		manager string
		field   func(round int) string
		gap     time.Duration
		repairs int
	}{
		"a controller, one field":  {"operator", func(int) string { return "a" }, time.Second, 5},
		"a controller, two fields": {"operator", func(round int) string { return fmt.Sprint(round % 2) }, time.Second, 30},
		"a person":                 {"kubectl-edit", func(int) string { return "a" }, time.Second, 30},
		"now and then":             {"operator", func(int) string { return "a" }, time.Minute, 100},
	} {
		var f fight
		now, repairs := time.Unix(1.8e9, 0), 0
		next := func() time.Time {
			return f.next(now, &Drift{Managers: []string{c.manager}, Fields: []string{c.field(repairs)}})
		}
		until := next()
		for ; until.IsZero() && repairs < 100; until = next() {
			now, repairs = now.Add(c.gap), repairs+1
		}
		if repairs != c.repairs {
			t.Errorf("%s: %d repairs, want %d", name, repairs, c.repairs)
		}
		if first := until.Sub(now); !until.IsZero() {
			now = until
			if !next().IsZero() || next().Sub(now) != 2*first {
				t.Errorf("%s: the back-off after %s did not allow one repair and then double", name, first)
			}
		}
	}
}
