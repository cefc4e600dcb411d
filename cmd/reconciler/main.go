// Command reconciler keeps a fleet of Kubernetes clusters equal to a Git repo.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/internal/status"
)

// The exit codes beside 0.
const (
	exitFound   = 1 // it ran, and found something
	exitTrouble = 2 // it could not do its job
)

func main() {
	render.ExitIfSandbox()
	os.Exit(start(os.Args[1:]))
}

// start runs a command, or a credential plugin on a command's behalf.
func start(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills
	if command, ok := connect.Plugin(args); ok {
		return connect.RunPlugin(ctx, command)
	}
	klog.SetLogger(logr.Discard()) // client-go logs what it also returns, and may quote a Secret
	return execute(ctx, args, os.Stdout, os.Stderr)
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "reconciler",
		Short: "Keep a fleet of Kubernetes clusters equal to a Git repo",
		Long: `Keep a fleet of Kubernetes clusters equal to a Git repo.

Each directory under clusters/ is a cluster with a kustomize overlay. Nothing is
installed in the clusters; each keeps its own status on one ConfigMap.

Exit codes: 0 all is well, 1 it ran and found something, 2 it could not do its job.`,
		SilenceUsage: true, SilenceErrors: true,
	}
	root.AddCommand(runCommand(), syncCommand(), renderCommand(), validateCommand(), statusCommand(), interpretCommand(), holdCommand(), releaseCommand(), versionCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	code := exitTrouble
	var finding found
	if err == nil {
		return 0
	} else if errors.As(err, &finding) {
		code, err = exitFound, finding.cause
	}
	for _, part := range document.Split(err) {
		fmt.Fprintln(stderr, "reconciler:", status.OneLine(part.Error()))
	}
	return code
}

// found ends a command with exit code 1. Its cause is nil if the command has printed it.
type found struct{ cause error }

func (f found) Error() string { return fmt.Sprint("found: ", f.cause) }

// asFinding makes a fault in the fleet's files exit with 1, and leaves other errors at 2.
func asFinding(err error) error {
	var problem *document.Problem
	var rule *interpret.RuleError
	if errors.As(err, &problem) || errors.As(err, &rule) {
		return found{err}
	}
	return err
}
