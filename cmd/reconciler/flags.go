package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetloop/fleetloop/internal/build"
	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/loop"
	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/internal/secrets"
	"github.com/fleetloop/fleetloop/internal/source"
)

// accessFlags say where the credentials are.
type accessFlags struct{ kubeconfig, secretsDir string }

func (f *accessFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` with a context for each cluster (default $KUBECONFIG, then ~/.kube/config)")
	cmd.Flags().StringVar(&f.secretsDir, "secrets-dir", "", "`directory` with the credentials for Git in git/ and for proxies in proxies/<name>/")
}

func (f *accessFlags) load() (*connect.Kubeconfig, secrets.Dir, error) {
	if info, err := os.Stat(f.secretsDir); f.secretsDir != "" && (err != nil || !info.IsDir()) {
		return nil, "", fmt.Errorf("--secrets-dir %s is not a directory", f.secretsDir)
	}
	kubeconfig, err := connect.LoadKubeconfig(f.kubeconfig)
	return kubeconfig, secrets.Dir(f.secretsDir), err
}

// loopFlags are those that run and sync share.
type loopFlags struct {
	accessFlags
	source source.Options
	path   string
}

func (f *loopFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.source.URL, "repo", "", "the fleet repo: an https, http, ssh, scp-style or file `URL`, or a local path")
	flags.StringVar(&f.source.Ref, "ref", "", "the branch, tag or commit to follow (default: the repo's default branch)")
	flags.StringVar(&f.path, "path", ".", "the `directory` in the repo that holds clusters/")
	flags.StringVar(&f.source.CacheDir, "cache-dir", "", "`directory` for the copy of the repo (default: fleetloop in the user's cache directory)")
	flags.DurationVar(&f.source.Timeout, "git-timeout", 2*time.Minute, "how long one fetch may take")
	f.accessFlags.add(cmd)
}

// open returns the loop's options, and a function that releases what they hold.
func (f *loopFlags) open(log *slog.Logger) (options loop.Options, release func(), err error) {
	options = loop.Options{Log: log, Path: path.Clean(strings.TrimPrefix(f.path, "/"))}
	switch {
	case f.source.URL == "":
		return options, nil, errors.New("--repo is required; give the fleet repo's URL or path")
	case !fs.ValidPath(options.Path):
		return options, nil, fmt.Errorf("--path %s leads outside the repository", f.path)
	case f.source.Timeout <= 0:
		return options, nil, errors.New("--git-timeout must be above zero")
	}
	if options.Kubeconfig, options.Secrets, err = f.load(); err != nil {
		return options, nil, err
	}
	if dir, err := os.UserCacheDir(); f.source.CacheDir == "" && err == nil {
		f.source.CacheDir = filepath.Join(dir, "fleetloop")
	} else if f.source.CacheDir == "" {
		f.source.CacheDir = filepath.Join(os.TempDir(), fmt.Sprintf("fleetloop-%d", os.Getuid()))
	}
	f.source.Secrets = options.Secrets
	if options.Repo, err = source.Open(f.source); err != nil {
		return options, nil, err
	}
	options.Renderer = newRenderer()
	return options, func() {
		options.Renderer.Close()
		_ = options.Repo.Close() // it only drops a lock
	}, nil
}

func newRenderer() *render.Renderer { return render.New(build.NewBuilder(build.DefaultLimits())) }

// A choice is a flag with a few allowed values, the first of which is its default.
type choice struct {
	value   string
	allowed []string
}

func addChoice(cmd *cobra.Command, name, shorthand, usage string, allowed ...string) *choice {
	c := &choice{value: allowed[0], allowed: allowed}
	cmd.Flags().VarP(c, name, shorthand, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	return c
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("use %s", strings.Join(c.allowed, " or "))
	}
	c.value = value
	return nil
}
