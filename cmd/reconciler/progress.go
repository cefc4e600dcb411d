package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/loop"
	"github.com/fleetloop/fleetloop/internal/status"
)

// progress shows a sync: on a terminal as one live line per cluster, elsewhere as plain lines.
type progress struct {
	out      io.Writer
	terminal *os.File // nil if out is not one
	stop     chan struct{}
	drawing  sync.WaitGroup

	mu       sync.Mutex
	pending  []string // the clusters that have not finished
	finished int
	activity map[string]string
	changes  map[string][]apply.Change
	drawn    int // lines to erase
	frame    int
}

func newProgress(out io.Writer) *progress {
	return &progress{out: out, terminal: asTerminal(out), stop: make(chan struct{}), activity: map[string]string{}, changes: map[string][]apply.Change{}}
}

func asTerminal(out io.Writer) *os.File {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return file
	}
	return nil
}

func (p *progress) start(revision string, clusters []string) {
	p.pending = slices.Clone(clusters)
	p.print(fmt.Sprintf("syncing %s to %s", count(len(clusters), "cluster"), status.Short(revision)))
	if p.terminal == nil {
		return
	}
	p.drawing.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			p.draw()
			select {
			case <-tick:
			case <-p.stop:
				return
			}
		}
	})
}

func (p *progress) advance(cluster string, done, total int) {
	const width = 20
	filled := width * done / total
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.terminal != nil {
		p.activity[cluster] = fmt.Sprintf("applying [%s%s] %d/%d", strings.Repeat("#", filled), strings.Repeat(".", width-filled), done, total)
	}
}

func (p *progress) report(outcome loop.Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	record := outcome.Record
	p.changes[record.Cluster] = append(p.changes[record.Cluster], outcome.Changes...)
	for _, change := range outcome.Changes {
		// A deletion is worth a line that stays, even on a terminal.
		if change.Action != apply.Repaired && (p.terminal == nil || change.Action == apply.Pruned || change.Action == apply.Recreated) {
			p.print(fmt.Sprintf("%s: %s %s", record.Cluster, change.Action, change.ID))
		}
	}
	for _, drift := range outcome.Drift {
		p.print(fmt.Sprintf("%s: %s", record.Cluster, drift))
	}
	if outcome.Inconclusive {
		return
	}
	activity := fmt.Sprintf("%s, %s: %s", record.Phase, record.Objects, record.Message)
	if p.terminal == nil && record.Phase == status.Progressing && activity != p.activity[record.Cluster] {
		p.print(record.Cluster + ": " + activity)
	}
	p.activity[record.Cluster] = activity
}

// finish returns all that the sync changed on the cluster.
func (p *progress) finish(outcome loop.Outcome) []apply.Change {
	p.mu.Lock()
	defer p.mu.Unlock()
	name := outcome.Record.Cluster
	p.pending, p.finished = slices.DeleteFunc(p.pending, func(other string) bool { return other == name }), p.finished+1
	p.print(fmt.Sprintf("%s: done, %s", name, outcome.Record.Phase))
	return p.changes[name]
}

func (p *progress) close() {
	close(p.stop)
	p.drawing.Wait()
	p.erase()
}

// print writes a line that stays. The caller holds mu, or runs alone.
func (p *progress) print(line string) {
	p.erase()
	fmt.Fprintln(p.out, status.OneLine(line))
}

func (p *progress) erase() {
	if p.drawn > 0 {
		fmt.Fprintf(p.out, "\x1b[%dA\x1b[J", p.drawn)
		p.drawn = 0
	}
}

func (p *progress) draw() {
	width, height, err := term.GetSize(int(p.terminal.Fd()))
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frame++
	shown := p.pending[:min(len(p.pending), max(1, height-3))]
	var lines []string
	for _, name := range shown {
		activity := p.activity[name]
		if activity == "" {
			activity = "connecting and rendering"
		}
		lines = append(lines, fmt.Sprintf("%c %-20s %s", `|/-\`[p.frame%4], status.OneLine(name), status.OneLine(activity)))
	}
	if hidden := len(p.pending) - len(shown); hidden > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more; %d done", hidden, p.finished))
	}
	p.erase()
	for _, line := range lines {
		fmt.Fprintf(p.out, "%.*s\n", width-1, line) // a wrapped line would not be erased
	}
	p.drawn = len(lines)
}
