package sandbox

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

const startTimeout = 30 * time.Second

var errEnded = errors.New("the sandbox process ended")

// A LimitError says that a job was stopped for its time or its memory.
type LimitError struct{ Limit string }

func (e *LimitError) Error() string { return "stopped at the limit of " + e.Limit }

// A JobError is the error that a job's handler returned, or its crash.
type JobError struct{ Message string }

func (e *JobError) Error() string { return e.Message }

// Self returns a path that runs this very binary.
func Self() (string, error) {
	if runtime.GOOS == "linux" {
		return fmt.Sprintf("/proc/%d/exe", os.Getpid()), nil // still right after an upgrade in place
	}
	return os.Executable()
}

// A process is one child, seen from the parent.
type process struct {
	cmd               *exec.Cmd
	requests, replies *os.File
	out               *gob.Encoder
	in                *gob.Decoder
	stderr            *deathWatch
	dead              bool
}

func start(ctx context.Context, name string) (*process, error) {
	self, err := Self()
	if err != nil {
		return nil, err
	}
	childIn, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childIn.Close()
	replies, childOut, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	p := &process{
		cmd: exec.Command(self, childFlag, name), requests: requests, replies: replies,
		out: gob.NewEncoder(requests), in: gob.NewDecoder(replies), stderr: &deathWatch{},
	}
	p.cmd.Args[0] = os.Args[0]
	// No credentials, no programs to find and nowhere to write.
	p.cmd.Env = []string{"PATH=", "TMPDIR=/dev/null", "TZ=UTC"}
	p.cmd.Dir = "/"
	p.cmd.Stderr = p.stderr
	p.cmd.ExtraFiles = []*os.File{childIn, childOut}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the parent
	if err := errors.Join(p.cmd.Start(), childOut.Close()); err != nil {
		return nil, errors.Join(err, requests.Close(), replies.Close())
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, p.kill)()
	if err := p.in.Decode(&frame{}); err != nil {
		p.stop()
		return nil, errors.Join(ctx.Err(), err)
	}
	return p, nil
}

// run does one job. Afterwards the process is either ready for another or dead.
func (p *process) run(ctx context.Context, limits Limits, request []byte, answer func([]byte) []byte) ([]byte, error) {
	job, cancel := context.WithTimeout(ctx, limits.Time)
	defer cancel()
	spare := context.AfterFunc(job, p.kill)
	reply, err := p.converse(frame{Data: request, Limits: limits}, answer)
	if killed := !spare(); killed || err != nil || reply.Last {
		p.stop()
	}
	switch {
	case err == nil && reply.Error != "":
		return nil, &JobError{reply.Error}
	case err == nil:
		return reply.Data, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case job.Err() != nil || p.cmd.ProcessState.ExitCode() == exitOutOfTime:
		return nil, &LimitError{limits.Time.String()}
	case p.cmd.ProcessState.ExitCode() == exitOutOfMemory || p.stderr.outOfMemory:
		return nil, &LimitError{fmt.Sprintf("%d MiB of memory", limits.Memory>>20)}
	}
	return nil, fmt.Errorf("%w (%s)", errEnded, p.cmd.ProcessState)
}

func (p *process) converse(message frame, answer func([]byte) []byte) (frame, error) {
	for {
		if err := p.out.Encode(message); err != nil {
			return frame{}, err
		}
		var reply frame
		if err := p.in.Decode(&reply); err != nil || !reply.Question {
			return reply, err
		}
		message = frame{Data: answer(reply.Data)}
	}
}

func (p *process) kill() { _ = p.cmd.Process.Kill() }

func (p *process) stop() {
	p.dead = true
	p.kill()
	// The exit status is read from ProcessState, and the pipes hold nothing more.
	_, _, _ = p.cmd.Wait(), p.requests.Close(), p.replies.Close()
}

// A deathWatch reads a child's stderr for the runtime's last words. It keeps no
// text, because libraries print their input there.
type deathWatch struct{ outOfMemory bool }

func (w *deathWatch) Write(text []byte) (int, error) {
	for _, words := range []string{"out of memory", "cannot allocate memory", "stack overflow"} {
		w.outOfMemory = w.outOfMemory || bytes.Contains(text, []byte(words))
	}
	return len(text), nil
}
