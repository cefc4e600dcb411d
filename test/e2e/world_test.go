package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/fleetloop/fleetloop/test/lab"
)

// patience bounds every wait. It is long because tests share two cores.
const patience = 2 * time.Minute

type files = map[string]string

// A world is one test's repo and credentials. Its one cluster, "one", is reached through tap.
// In the files that it pushes, NS stands for its name.
type world struct {
	*site
	bench
	repo *lab.Repo
	url  string
	dir  string
	env  []string
	tap  *lab.Tap
}

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	return newWorldOn(t, sharedBench(t).servers[0])
}

func newWorldOn(t *testing.T, server *lab.Cluster) *world {
	t.Helper()
	w := &world{bench: sharedBench(t), dir: t.TempDir(), tap: server.Tap()}
	t.Cleanup(w.tap.Close)
	w.site = newSite(t, server, "t"+strings.ToLower(rand.Text()[:8]))
	w.repo = must(lab.NewRepo(w.dir))(t)
	w.url = w.repo.Bare
	w.setKubeconfig(w.tapped("one"))
	w.write(files{
		"fleet.yaml":                      fleetYAML(""),
		"clusters/one/kustomization.yaml": "namespace: NS\nresources: [objects.yaml]\n",
	})
	check(t, os.Mkdir(w.file("secrets"), 0o700))
	return w
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func (w *world) file(name string) string { return filepath.Join(w.dir, name) }

func (w *world) tapped(name string) lab.Context {
	context := w.server.Context(name)
	context.Cluster.Server = "https://" + w.tap.Address
	return context
}

// hanging returns a way to a server that takes every request and answers none.
func (w *world) hanging(name string) lab.Context {
	silent := w.server.Tap()
	w.t.Cleanup(silent.Close)
	silent.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
	context := w.server.Context(name)
	context.Cluster.Server = "https://" + silent.Address
	return context
}

func (w *world) setKubeconfig(contexts ...lab.Context) {
	check(w.t, lab.WriteKubeconfig(w.file("kubeconfig"), contexts...))
}

func (w *world) setSecrets(secrets files) { check(w.t, lab.WriteFiles(w.file("secrets"), secrets)) }

// addSite gives the fleet another cluster with the same overlay. It is not yet in the kubeconfig.
func (w *world) addSite(name string, server *lab.Cluster) *site {
	w.write(files{"clusters/" + name + "/kustomization.yaml": "resources: [../one]\n"})
	return newSite(w.t, server, w.name)
}

func (w *world) write(changes files) {
	w.t.Helper()
	for name, content := range changes {
		check(w.t, lab.WriteFiles(w.repo.Work, files{name: w.expand(content)}))
	}
}

func (w *world) pushFiles(changes files) string {
	w.t.Helper()
	w.write(changes)
	return must(w.repo.Push("change", nil))(w.t)
}

// push makes manifests all that the overlay has.
func (w *world) push(manifests ...string) string {
	w.t.Helper()
	return w.pushFiles(files{"clusters/one/objects.yaml": strings.Join(manifests, "\n---\n")})
}

func (w *world) git(args ...string) string {
	w.t.Helper()
	return must(w.repo.Git(args...))(w.t)
}

// A process is the binary, running or ended.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	ended          chan struct{}
}

func (w *world) start(args ...string) *process {
	w.t.Helper()
	p := &process{t: w.t, cmd: exec.Command(w.binary, args...), ended: make(chan struct{})}
	// No PATH: it needs no git program, nor any other.
	p.cmd.Env = append([]string{"HOME=" + w.dir, "KUBECONFIG=" + w.file("kubeconfig"), "GORACE=atexit_sleep_ms=0"}, w.env...)
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = w.repo.Work, &p.stdout, &p.stderr, lab.Tethered()
	check(w.t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // wait reads the exit code
		close(p.ended)
	}()
	w.t.Cleanup(func() {
		p.kill()
		if strings.Contains(p.stderr.String(), "DATA RACE") {
			w.t.Error("the race detector fired")
		}
		if w.t.Failed() {
			text := p.output()
			w.t.Logf("reconciler %s:\n%s", strings.Join(args, " "), text[max(0, len(text)-6000):])
		}
	})
	return p
}

func (w *world) loopArgs(command string, more []string) []string {
	return append([]string{command, "--repo", w.url, "--secrets-dir", w.file("secrets")}, more...)
}

// sync runs one, checks its exit code, and returns all that it printed.
func (w *world) sync(code int, args ...string) string {
	w.t.Helper()
	return w.start(w.loopArgs("sync", args)...).wait(code).output()
}

func (w *world) run(args ...string) *process {
	w.t.Helper()
	return w.start(w.loopArgs("run", append([]string{"--poll", "200ms"}, args...))...)
}

// runUntilApplied starts the loop, and waits until it has applied commit.
func (w *world) runUntilApplied(commit string) *process {
	w.t.Helper()
	loop := w.run()
	w.awaitStatus("applied-revision", commit)
	return loop
}

// command runs one that reads the checkout, and returns its stdout.
func (w *world) command(code int, args ...string) string {
	w.t.Helper()
	return w.start(append(args, "--secrets-dir", w.file("secrets"))...).wait(code).stdout.String()
}

func (p *process) wait(code int) *process {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(5 * patience):
		p.t.Fatal("the reconciler did not exit")
	}
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("exit code %d, want %d", got, code)
	}
	return p
}

func (p *process) stop() {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.wait(0)
}

func (p *process) kill() {
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Error(err)
	}
	<-p.ended
}

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

func (p *process) awaitLog(text string) {
	p.t.Helper()
	eventually(p.t, "the log has "+text, func() bool { return strings.Contains(p.output(), text) })
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	tick, deadline := time.Tick(25*time.Millisecond), time.After(patience)
	for !holds() {
		select {
		case <-tick:
		case <-deadline:
			t.Fatalf("never true: %s", what)
		}
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func wantNoText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}
