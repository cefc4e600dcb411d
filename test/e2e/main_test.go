// Package e2e runs the built binary against real API servers, Git and proxies.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/test/lab"
)

// A bench is what all tests share: the binary, and three API servers in which
// each test has its own fleet name and namespace.
type bench struct {
	lab     *lab.Lab
	servers []*lab.Cluster
	binary  string
}

var shared struct {
	once sync.Once
	bench
	err error
}

func TestMain(m *testing.M) {
	render.ExitIfSandbox() // the soak runs the loop in this process
	m.Run()
	if shared.lab != nil {
		shared.lab.Stop()
	}
}

func sharedBench(t *testing.T) bench {
	t.Helper()
	for _, tool := range []string{"etcd", "kube-apiserver", "kubectl"} {
		lab.Need(t, tool)
	}
	shared.once.Do(func() { shared.err = shared.start() })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.bench
}

func (b *bench) start() (err error) {
	if b.lab, err = lab.Start(); err != nil {
		return err
	}
	b.binary = filepath.Join(b.lab.Dir, "reconciler")
	args := []string{"build", "-o", b.binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, "../../cmd/reconciler")...).CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	// The test cache sees only the files that this process looks at.
	for _, dir := range []string{"../../cmd", "../../internal"} {
		if err := filepath.WalkDir(dir, func(path string, _ os.DirEntry, _ error) error { _, err := os.Stat(path); return err }); err != nil {
			return err
		}
	}
	b.servers, err = b.lab.StartClusters("first", "second", "third")
	return err
}
