package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// A job that runs longer than patience gives its turn to the queue, so that
	// a few runaway jobs do not delay everyone for their whole time limit.
	patience = 2 * time.Second
	// overflow bounds the children, slow ones included, as a multiple of the size.
	overflow = 4
)

// A Pool runs jobs in children, one job per child at a time. It starts children
// as they are needed and replaces those that die.
type Pool struct {
	name   string
	limits Limits
	turns  chan struct{}
	places chan struct{}

	mu     sync.Mutex
	idle   []*process
	closed bool
}

// NewPool returns a pool that usually runs size jobs at once. Its children are
// told name, and serve the matching [Handler].
func NewPool(name string, size int, limits Limits) *Pool {
	return &Pool{name: name, limits: limits, turns: make(chan struct{}, size), places: make(chan struct{}, size*overflow)}
}

// Run does one job, calling answer for each question that the child asks.
// A job that ran and failed gives a [JobError] or a [LimitError].
func (p *Pool) Run(ctx context.Context, request []byte, answer func(question []byte) []byte) ([]byte, error) {
	if err := acquire(ctx, p.places); err != nil {
		return nil, err
	}
	defer func() { <-p.places }()
	if err := acquire(ctx, p.turns); err != nil {
		return nil, err
	}
	giveUpTurn := sync.OnceFunc(func() { <-p.turns })
	defer giveUpTurn()
	defer time.AfterFunc(patience, giveUpTurn).Stop()

	// An idle child may have been killed, by the kernel's memory killer for one.
	if child := p.takeIdle(); child != nil {
		reply, err := child.run(ctx, p.limits, request, answer)
		if p.put(child); !errors.Is(err, errEnded) {
			return reply, err
		}
	}
	child, err := start(ctx, p.name)
	if err != nil {
		return nil, fmt.Errorf("start a %s sandbox: %w", p.name, err)
	}
	defer p.put(child)
	return child.run(ctx, p.limits, request, answer)
}

// Close ends the idle children, and the others as their jobs end.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, child := range p.idle {
		child.stop()
	}
	p.idle, p.closed = nil, true
}

func acquire(ctx context.Context, semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Pool) takeIdle() (child *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		child, p.idle = p.idle[last], p.idle[:last]
	}
	return child
}

func (p *Pool) put(child *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case child.dead:
	case p.closed || len(p.idle) >= cap(p.turns):
		child.stop()
	default:
		p.idle = append(p.idle, child)
	}
}
