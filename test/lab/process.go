package lab

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// A Process is a server that the lab started.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// StartProcess runs a tool with its output in the file log.
func StartProcess(tool, log string, args ...string) (*Process, error) {
	path, err := Tool(tool)
	if err != nil {
		return nil, err
	}
	out, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	p := &Process{cmd: exec.Command(path, args...), log: log, exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = out, out, Tethered()
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // await reports an early end, with the log
		close(p.exited)
	}()
	return p, nil
}

// await waits until ready, and stops the process if it never is.
func (p *Process) await(ready func() bool) error {
	err := wait.PollUntilContextTimeout(context.Background(), 50*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		select {
		case <-p.exited:
			return false, fmt.Errorf("it ended with %s", p.cmd.ProcessState)
		default:
			return ready(), nil
		}
	})
	if err != nil {
		p.Stop()
		text, _ := os.ReadFile(p.log)
		return fmt.Errorf("start %s: %w\n%s", p.cmd.Path, err, text[max(0, len(text)-3000):])
	}
	return nil
}

// Stop kills the process: its data is thrown away, so a clean stop would only be slower.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Listen opens a free port on loopback.
func Listen() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }

// FreeAddress returns a loopback address on which nothing listens.
func FreeAddress() (string, error) {
	listener, err := Listen()
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
