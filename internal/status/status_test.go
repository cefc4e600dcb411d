package status

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// formatOne is what released versions have stored. It must always read whole.
func formatOne() map[string]string {
	annotations := map[string]string{"someone.else/note": "kept"}
	for key, value := range map[string]string{
		"format": "1", "cluster": "edge-1", "source": "aaa:.", "origin": "bbb", "phase": "Waiting", "reason": "PruneHeld", "message": "text",
		"target-revision": "t", "claimed-revision": "c", "applied-revision": "a", "healthy-revision": "h", "passed-revision": "p", "rejected-revision": "r",
		"applied-at": "2027-01-01T00:00:01Z", "healthy-since": "2027-01-01T00:00:02Z", "verified-at": "2027-01-01T00:00:03Z",
		"objects": "1/2 healthy", "last-drift": "drift", "prune-approval": "3f9a12c4", "held-deletions": "A/a", "waiting-deletions": "B/b",
		"hold": "incident", "hold-until": "2027-01-02T00:00:00Z",
	} {
		annotations["fleetloop.dev/"+key] = value
	}
	return annotations
}

func TestFormatOneReadsWhole(t *testing.T) {
	record, err := Parse(formatOne())
	if err != nil || !record.Hold.Active(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)) || record.Hold.Active(time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)) {
		t.Fatalf("got %+v, %v", record, err)
	}
	others := Record{}.Over(formatOne())
	if len(others) != 4 {
		t.Errorf("an empty record leaves %v", others)
	}
	if diff := cmp.Diff(formatOne(), record.Over(others)); diff != "" {
		t.Error(diff)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	var format *FormatError
	if _, err := Parse(map[string]string{"fleetloop.dev/format": "2"}); !errors.As(err, &format) {
		t.Errorf("got %v", err)
	}
}

func TestTextStaysText(t *testing.T) {
	if got := OneLine("a\x1b[2J\r\nb\u202e\tc\xff"); got != "a [2J b c?" {
		t.Errorf("got %q", got)
	}
	if got := OneLine(strings.Repeat("é", maxText)); len(got) > maxText || !strings.HasSuffix(got, "é...") {
		t.Errorf("got %d bytes that end in %q", len(got), got[len(got)-8:])
	}
}
