package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetloop/fleetloop/test/lab"
)

func (s *stage) firstSync(ctx context.Context) error {
	heading("The first sync")
	cmd := s.reconciler(ctx, "sync", "--repo", s.git.URL, "--wait", "--timeout", "2m")
	var progress bytes.Buffer
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		cmd.Stderr = &progress // a line for each object would bury the rest
	}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("sync: %w\n%s", err, &progress)
	}
	head, err := s.repo.Git("rev-parse", "HEAD")
	if err != nil {
		return err
	}
	return errors.Join(
		s.expectHealthyAt(ctx, head),
		expect(ctx, s.edge(), "dedicated", "etcd's blanket toleration is replaced on edge-1", "-n", "shop", "get", "statefulset", "etcd", "-o", "jsonpath={.spec.template.spec.tolerations[*].key}"),
		expect(ctx, s.clusters[0], "6", "a Lua rule has set the Consumer's replicas on cloud-1", "-n", "shop", "get", "consumer", "orders", "-o", "jsonpath={.spec.replicas}"),
		s.expectTunnel(),
	)
}

func (s *stage) expectTunnel() error {
	for _, tunnel := range s.proxy.Tunnels() {
		if tunnel.Target == edgeServer && tunnel.Header.Get("X-Site") == "edge-1" {
			fmt.Println("ok: edge-1 was reached through the proxy, with its X-Site header")
			return nil
		}
	}
	return errors.New("the proxy saw no tunnel to edge-1")
}

func (s *stage) startLoop(ctx context.Context) error {
	heading("Starting the loop")
	ctx, stop := context.WithCancel(ctx)
	cmd := s.reconciler(ctx, "run", "--repo", s.git.URL, "--poll", "1s")
	log, err := os.Create(s.file("reconciler.log"))
	if err == nil {
		defer log.Close()
		cmd.Stderr = log
		err = cmd.Start()
	}
	s.cleanUps = append(s.cleanUps, func() {
		stop()
		_ = cmd.Wait() // it reports the cancellation
	})
	return err
}

func (s *stage) pushCommit(ctx context.Context) error {
	heading("A pushed commit reaches every cluster")
	commit, err := s.edit("Release web 2.5.0", "base/shop/kustomization.yaml", `shop/web", newTag: 2.4.0`, `shop/web", newTag: 2.5.0`)
	if err != nil {
		return err
	}
	fmt.Printf("$ git commit -am 'Release web 2.5.0' && git push    # %.7s\n", commit)
	return errors.Join(
		s.expectHealthyAt(ctx, commit),
		expectImage(ctx, s.clusters[0], "registry.example.com/shop/web:2.5.0"),
		expectImage(ctx, s.clusters[1], "registry.example.com/shop/web:2.5.0"),
		expectImage(ctx, s.edge(), "harbor.store.example.com/shop/web:2.5.0"),
	)
}

func (s *stage) repairEdit(ctx context.Context) error {
	heading("An edit by hand is repaired; a field that the cluster owns is kept")
	for _, args := range [][]string{
		{"-n", "shop", "patch", "consumer", "orders", "--type=merge", "--field-manager=queue-operator", `--patch={"spec":{"paused":true,"topic":"typo"}}`},
		{"-n", "shop", "set", "image", "deployment/web", "web=web:hotfix"},
	} {
		fmt.Println("$ kubectl --context edge-1", strings.Join(args, " "))
		if _, err := s.edge().Kubectl("", args...); err != nil {
			return err
		}
	}
	return errors.Join(
		expect(ctx, s.edge(), "orders true", "the Consumer has its topic back and stays paused, by its Retain rule", "-n", "shop", "get", "consumer", "orders", "-o", "jsonpath={.spec.topic} {.spec.paused}"),
		expectImage(ctx, s.edge(), "harbor.store.example.com/shop/web:2.5.0"),
	)
}

func (s *stage) showStatus(ctx context.Context) error {
	heading("Each cluster tells its own story")
	// The repair rolls the Deployment, and the record must have caught up with that.
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, time.Minute, false, func(context.Context) (bool, error) {
		story, err := s.edge().Kubectl("", statusQuery("phase", "last-drift")...)
		return strings.HasPrefix(story, "Ready ") && strings.HasSuffix(story, "; repaired"), err
	})
	if err != nil {
		return fmt.Errorf("edge-1 did not report the repair: %w", err)
	}
	fmt.Println("$ kubectl --context edge-1 -n fleetloop-system describe configmap fleet")
	story, err := s.edge().Kubectl("", "-n", "fleetloop-system", "describe", "configmap", "fleet")
	if err != nil {
		return err
	}
	annotations, _, _ := strings.Cut(story, "\nData")
	fmt.Println(annotations)
	return s.reconciler(ctx, "status").Run()
}

func (s *stage) handOver(ctx context.Context) error {
	heading("It is all yours; Ctrl-C here stops it")
	kubectl, err := lab.Tool("kubectl")
	if err != nil {
		return err
	}
	fmt.Printf(`In another terminal:

  export KUBECONFIG=%s PATH=%s:%s:$PATH
  cd %s

Push a change, and watch it arrive:

  sed -i.bak 's/CURRENCY=EUR/CURRENCY=CHF/' base/shop/kustomization.yaml
  git commit -am 'Sell in francs' && git push
  reconciler status --secrets-dir %s --watch

Look at a cluster (cloud-1, staging or edge-1), or break something in it:

  kubectl --context edge-1 -n fleetloop-system describe configmap fleet
  kubectl --context edge-1 -n shop delete service web
  tail -f %s
`, s.file("kubeconfig"), filepath.Dir(s.binary), filepath.Dir(kubectl), s.repo.Work, s.file("secrets"), s.file("reconciler.log"))
	<-ctx.Done()
	return nil
}

func statusQuery(keys ...string) []string {
	for i, key := range keys {
		keys[i] = `{.metadata.annotations.fleetloop\.dev/` + key + `}`
	}
	return []string{"-n", "fleetloop-system", "get", "configmap", "fleet", "-o", "jsonpath=" + strings.Join(keys, " ")}
}

func (s *stage) expectHealthyAt(ctx context.Context, commit string) error {
	var errs []error
	for _, cluster := range s.clusters {
		errs = append(errs, expect(ctx, cluster, "Ready "+commit, fmt.Sprintf("%s reports Ready at %.7s", cluster.Name, commit), statusQuery("phase", "healthy-revision")...))
	}
	return errors.Join(errs...)
}

func expectImage(ctx context.Context, cluster *lab.Cluster, image string) error {
	return expect(ctx, cluster, image, cluster.Name+" has "+image, "-n", "shop", "get", "deployment", "web", "-o", "jsonpath={.spec.template.spec.containers[0].image}")
}

// expect waits until kubectl, asking the cluster itself, prints want.
func expect(ctx context.Context, cluster *lab.Cluster, want, claim string, args ...string) error {
	var got string
	var failure error
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		got, failure = cluster.Kubectl("", args...)
		return got == want, nil
	})
	if err != nil {
		return fmt.Errorf("not true: %s; kubectl gives %q: %w", claim, got, errors.Join(failure, err))
	}
	fmt.Println("ok:", claim)
	return nil
}
