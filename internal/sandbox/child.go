// Package sandbox runs work that cannot be trusted to end, to fit in memory or
// to leave no state, in child processes of this binary: bytes in, bytes out.
//
// The parent uses a [Pool]. The binary's main calls [Serve] when [Child] says
// that it was started as a child.
package sandbox

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	childFlag = "--sandbox-child"
	// The pipes are not stdin and stdout, which libraries print to.
	requestFD, replyFD = 3, 4

	exitOutOfMemory = 71
	exitOutOfTime   = 72
)

// Limits bound one job.
type Limits struct {
	Time   time.Duration
	Memory uint64 // bytes of heap
}

// An Ask sends a question to the parent in the middle of a job.
type Ask func(question []byte) ([]byte, error)

// A Handler does one job inside a child.
type Handler func(request []byte, ask Ask) ([]byte, error)

// Spoiled is an error after which the child must take no other job.
type Spoiled struct{ Message string }

func (s Spoiled) Error() string { return s.Message }

// A frame is one message in either direction.
type frame struct {
	Data     []byte
	Limits   Limits // of the job that this frame starts
	Question bool   // the job goes on once the parent answers
	Error    string
	Last     bool // the child's state is in doubt, and it exits
}

// Child returns the pool's name if args are those of a sandbox child.
func Child(args []string) (name string, ok bool) {
	if len(args) == 2 && args[0] == childFlag {
		return args[1], true
	}
	return "", false
}

// Serve does jobs until the parent goes away, and returns the exit code.
func Serve(handle Handler) int {
	// kustomize fetches URLs through the default transport, and has no switch for it.
	http.DefaultTransport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("builds have no network; copy the file into the repo")
	}}
	in := gob.NewDecoder(os.NewFile(requestFD, "requests"))
	out := gob.NewEncoder(os.NewFile(replyFD, "replies"))
	ask := func(question []byte) ([]byte, error) {
		if err := out.Encode(frame{Data: question, Question: true}); err != nil {
			return nil, err
		}
		var answer frame
		err := in.Decode(&answer)
		return answer.Data, err
	}
	// The first frame says that start-up is over, so that no job is charged for it.
	for reply := (frame{}); out.Encode(reply) == nil && !reply.Last; {
		var request frame
		if in.Decode(&request) != nil {
			break
		}
		reply = do(handle, request, ask)
	}
	return 0
}

func do(handle Handler, request frame, ask Ask) (reply frame) {
	done := make(chan struct{})
	defer close(done)
	go enforce(request.Limits, done)
	defer func() {
		if cause := recover(); cause != nil {
			reply = frame{Error: fmt.Sprint("crashed: ", cause), Last: true}
		}
	}()
	data, err := handle(request.Data, ask)
	if err != nil {
		return frame{Error: err.Error(), Last: errors.As(err, new(Spoiled))}
	}
	return frame{Data: data}
}

// enforce ends the process when a job passes its limits. The parent watches the
// time as well, but it may have been killed. Resource limits would not do: they
// count the address space that Go reserves, and macOS ignores them.
func enforce(limits Limits, done <-chan struct{}) {
	debug.SetMemoryLimit(int64(limits.Memory / 4 * 3)) // collect garbage before it counts
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	deadline := time.After(2 * limits.Time)
	for {
		select {
		case <-done:
			return
		case <-deadline:
			os.Exit(exitOutOfTime)
		case <-tick.C:
			if metrics.Read(heap); heap[0].Value.Uint64() > limits.Memory {
				os.Exit(exitOutOfMemory)
			}
		}
	}
}
