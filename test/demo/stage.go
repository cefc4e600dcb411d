package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetloop/fleetloop/test/lab"
)

const edgeServer = "edge-1" + lab.Domain + ":6443"

// A stage is everything that the demo has started.
type stage struct {
	lab      *lab.Lab
	clusters []*lab.Cluster // the last is behind the proxy
	proxy    *lab.Proxy
	password string
	repo     *lab.Repo
	git      *lab.GitServer
	binary   string
	cleanUps []func()
}

func (s *stage) file(name string) string { return filepath.Join(s.lab.Dir, name) }
func (s *stage) edge() *lab.Cluster      { return s.clusters[len(s.clusters)-1] }

func (s *stage) tearDown() {
	for _, cleanUp := range slices.Backward(s.cleanUps) {
		cleanUp()
	}
	fmt.Println("\nStopped everything and removed its files.")
}

func (s *stage) setUp(ctx context.Context) (err error) {
	heading("Starting three API servers, a proxy and a Git server, all on loopback")
	root, err := lab.Root()
	if err != nil {
		return err
	}
	s.binary = filepath.Join(root, "bin", "reconciler")
	if s.lab, err = lab.Start(); err != nil {
		return err
	}
	s.cleanUps = append(s.cleanUps, s.lab.Stop)
	if s.clusters, err = s.lab.StartClusters("cloud-1", "staging", "edge-1"); err != nil {
		return err
	}
	if err := s.startProxy(); err != nil {
		return err
	}
	if err := s.startGit(root); err != nil {
		return err
	}
	kubelets, stop := context.WithCancel(ctx)
	s.cleanUps = append(s.cleanUps, stop)
	go wait.UntilWithContext(kubelets, func(ctx context.Context) {
		for _, cluster := range s.clusters {
			_ = cluster.MarkReady(ctx, "") // it tries again, and the demo's checks notice if it never works
		}
	}, 300*time.Millisecond)
	fmt.Printf("edge-1 is https://%s, a name that only the proxy knows, and the proxy wants a password.\n", edgeServer)
	fmt.Println("There are no kubelets and no pod runs: the demo itself marks each workload ready.")
	return nil
}

func (s *stage) startProxy() (err error) {
	s.password = rand.Text()
	s.proxy, err = lab.StartProxy(lab.ProxyOptions{Scheme: "http", Username: "fleet", Password: s.password, Routes: map[string]string{edgeServer: s.edge().Address}})
	if err != nil {
		return err
	}
	s.cleanUps = append(s.cleanUps, s.proxy.Close)
	var contexts []lab.Context
	for _, cluster := range s.clusters {
		contexts = append(contexts, cluster.Context(cluster.Name))
	}
	edge := &contexts[len(contexts)-1].Cluster
	edge.Server = "https://" + edgeServer
	err = errors.Join(
		lab.WriteKubeconfig(s.file("reconciler.kubeconfig"), contexts...),
		lab.WriteFiles(s.file("secrets/proxies/store-gateway"), map[string]string{"username": "fleet\n", "password": s.password + "\n"}),
	)
	// kubectl does not read cluster.yaml, so a person's kubeconfig names the proxy.
	edge.ProxyURL = strings.Replace(s.proxy.URL, "://", "://fleet:"+s.password+"@", 1)
	return errors.Join(err, lab.WriteKubeconfig(s.file("kubeconfig"), contexts...))
}

func (s *stage) startGit(root string) (err error) {
	if s.repo, err = lab.NewRepo(s.lab.Dir); err != nil {
		return err
	}
	if err := os.CopyFS(s.repo.Work, os.DirFS(filepath.Join(root, "fleet-example"))); err != nil {
		return err
	}
	if _, err := s.edit("Add the fleet", "clusters/edge-1/cluster.yaml", "http://gateway.example.com:3128", s.proxy.URL); err != nil {
		return err
	}
	if s.git, err = s.repo.ServeHTTP(nil, ""); err != nil {
		return err
	}
	s.cleanUps = append(s.cleanUps, s.git.Close)
	return nil
}

// edit pushes a commit that replaces old in one file, and returns it.
func (s *stage) edit(message, file, old, replacement string) (string, error) {
	text, err := os.ReadFile(filepath.Join(s.repo.Work, file))
	if err != nil {
		return "", err
	} else if !strings.Contains(string(text), old) {
		return "", fmt.Errorf("%s no longer has %q", file, old)
	}
	return s.repo.Push(message, map[string]string{file: strings.Replace(string(text), old, replacement, 1)})
}

// reconciler shows a command, and returns it with the flags that only the lab needs.
func (s *stage) reconciler(ctx context.Context, args ...string) *exec.Cmd {
	fmt.Println("$ reconciler", strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, s.binary, append(args, "--secrets-dir", s.file("secrets"))...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = s.repo.Work, os.Stdout, os.Stderr, lab.Tethered()
	cmd.Env = append(os.Environ(), "KUBECONFIG="+s.file("reconciler.kubeconfig"), "XDG_CACHE_HOME="+s.file("cache"), "NO_PROXY=*")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

func heading(text string) { fmt.Printf("\n== %s\n\n", text) }
