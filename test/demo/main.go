// Command demo runs the real reconciler against three real API servers, one of
// them behind a proxy, and checks each step against the clusters.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	stay := flag.Bool("stay", false, "leave everything running until interrupted")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *stay)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, stay bool) error {
	s := &stage{}
	defer s.tearDown()
	steps := []func(context.Context) error{s.setUp, s.firstSync, s.startLoop, s.pushCommit, s.repairEdit, s.showStatus}
	if stay {
		steps = append(steps[:3], s.handOver)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}
