package render

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/test/lab"
)

func nodeHosts(name, entries string) string {
	return fmt.Sprintf("{apiVersion: fleetloop.dev/v1alpha1, kind: NodeHosts, metadata: {name: %s}, spec: {entries: %q}}", name, entries)
}

func TestNodeHostsRendersASmallDaemonSetThatNoPolicyTouches(t *testing.T) {
	f := newFixture(t)
	repo := overlay(nodeHosts("registry", "# the mirror\r\n192.0.2.10\t harbor.example.com  harbor # END\n"), workloadPolicy("p", "{tolerations: {replace: []}}"))
	repo["o/kustomization.yaml"] += "namespace: shop"
	set := f.render(repo)
	f.want(f.find(set, "ConfigMap/kube-system/nodehosts-registry"), "data entries", `"192.0.2.10 harbor.example.com harbor\n"`)
	pod := object.PodSpec(f.find(set, "DaemonSet/kube-system/nodehosts-registry"))
	f.want(pod, "tolerations", `[{"operator":"Exists"}]`)
	f.want(object.Maps(pod, "volumes")[0], "hostPath", `{"path":"/etc/hosts","type":"File"}`)
	f.want(object.Containers(pod)[0], "securityContext capabilities", `{"drop":["ALL"]}`)
	f.want(object.Containers(pod)[0], "image", `"busybox:1.37"`)

	for entries, want := range map[string]string{
		"harbor 192.0.2.1": "write the address first", "\n192.0.2.1": "line 2: 192.0.2.1 has no hostname",
		"192.0.2.1 $(reboot)": "is not a hostname", "192.0.2.1 a 192.0.2.2 b": "give each its own line",
	} {
		f.wantError(overlay(nodeHosts("a", entries)), want)
	}
}

// A node is a scratch hosts file, and busybox as the only programs.
type node struct {
	*fixture
	bin, hosts string
}

func newNode(t *testing.T) *node {
	n := &node{fixture: newFixture(t), bin: t.TempDir(), hosts: filepath.Join(t.TempDir(), "hosts")}
	if out, err := exec.Command(lab.Need(t, "busybox"), "--install", "-s", n.bin).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	return n
}

// command is the DaemonSet's own, with its mounts moved to scratch files.
func (n *node) command(name, entries string, more ...string) *exec.Cmd {
	set, config := n.render(overlay(nodeHosts(name, entries))), n.TempDir()
	if err := lab.WriteFiles(config, object.Strings(n.find(set, "ConfigMap"), "data")); err != nil {
		n.Fatal(err)
	}
	var args []string
	for _, arg := range object.Containers(object.PodSpec(n.find(set, "DaemonSet")))[0]["command"].([]any) {
		args = append(args, strings.NewReplacer("/etc/nodehosts", config, "/host/etc/hosts", n.hosts).Replace(arg.(string)))
	}
	cmd := exec.CommandContext(n.Context(), filepath.Join(n.bin, args[0]), append(args[1:], more...)...)
	cmd.Env = []string{"PATH=" + n.bin}
	return cmd
}

func (n *node) write(content string) {
	if err := os.WriteFile(n.hosts, []byte(content), 0o644); err != nil {
		n.Fatal(err)
	}
}

func (n *node) read() string {
	content, _ := os.ReadFile(n.hosts) // an unreadable file fails the comparison
	return string(content)
}

func block(name, entries string) string {
	return "# BEGIN fleetloop NodeHosts " + name + "\n" + entries + "\n# END fleetloop NodeHosts " + name + "\n"
}

func TestNodeHostsScriptChangesOnlyItsOwnBlock(t *testing.T) {
	n := newNode(t)
	const odd = "127.0.0.1\tlocalhost  \r\n\n  # caf\xe9 \\n %s $(x) *\n"
	ours, other := block("a", "192.0.2.1 new"), block("ab", "192.0.2.9 other")
	for _, c := range []struct{ before, entries, after string }{
		{odd, "192.0.2.1 new", odd + ours},
		{odd + "::1 unterminated", "192.0.2.1 new", odd + ours + "::1 unterminated"},
		{block("a", "192.0.2.200 a-much-longer-name") + other + odd, "192.0.2.1 new", ours + other + odd},
		{ours + odd + strings.TrimSpace(ours), "192.0.2.1 new", ours + odd},
		{"# BEGIN fleetloop NodeHosts a\n192.0.2.1 new\n" + odd, "192.0.2.1 new", odd + ours},
		{odd + ours + other + "::1 unterminated", "", odd + other + "::1 unterminated"},
		{ours, "", "\n"},
	} {
		n.write(c.before)
		inode, _ := os.Stat(n.hosts)
		for round := range 2 {
			out, err := n.command("a", c.entries, "once").CombinedOutput()
			if now, _ := os.Stat(n.hosts); err != nil || n.read() != c.after || !os.SameFile(inode, now) || (len(out) > 0) != (round == 0) {
				t.Errorf("round %d: %q became %q, want %q; %v %s", round, c.before, n.read(), c.after, err, out)
			}
		}
	}
}

func TestSeveralNodeHostsWriteAtOnce(t *testing.T) {
	n := newNode(t)
	n.write("127.0.0.1 localhost\n")
	var commands []*exec.Cmd
	for i := range 8 {
		commands = append(commands, n.command(fmt.Sprint("n", i), "192.0.2.1 x", "once"))
	}
	var running sync.WaitGroup
	for _, cmd := range commands {
		running.Go(func() { _ = cmd.Run() })
	}
	running.Wait()
	if got := n.read(); strings.Count(got, "192.0.2.1 x\n# END") != 8 || !strings.HasPrefix(got, "127.0.0.1 localhost\n#") {
		t.Errorf("got %s", got)
	}
}

func TestRemovedBlockComesBack(t *testing.T) {
	n := newNode(t)
	n.write("127.0.0.1 localhost\n")
	cmd := n.command("a", "192.0.2.1 x")
	log, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("cannot start the script", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for range 2 {
		if _, err := log.Read(make([]byte, 4096)); err != nil || n.read() != "127.0.0.1 localhost\n"+block("a", "192.0.2.1 x") {
			t.Fatalf("got %q, %v", n.read(), err)
		}
		n.write("127.0.0.1 localhost\n")
	}
}
