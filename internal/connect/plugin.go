package connect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/fleetloop/fleetloop/internal/sandbox"
)

const (
	pluginFlag     = "--credential-plugin"
	pluginTimeout  = 25 * time.Second
	exitPluginSlow = 124
)

// superviseExec has this binary run the kubeconfig's credential plugin. client-go
// would wait for a stuck plugin for ever, holding a lock that no retry gets past.
func superviseExec(config *rest.Config) error {
	plugin := config.ExecProvider.DeepCopy()
	if _, err := exec.LookPath(plugin.Command); err != nil {
		return fmt.Errorf("the kubeconfig's credential plugin cannot run: %w; install it where the reconciler runs. %s", err, plugin.InstallHint)
	}
	self, err := sandbox.Self()
	plugin.Command, plugin.Args = self, append([]string{pluginFlag, plugin.Command}, plugin.Args...)
	plugin.StdinUnavailable, plugin.StdinUnavailableMessage = true, "the reconciler has no terminal"
	config.ExecProvider = plugin
	return err
}

// Plugin returns the command if args ask this binary to supervise a credential plugin.
func Plugin(args []string) (command []string, ok bool) {
	if len(args) > 1 && args[0] == pluginFlag {
		return args[1:], true
	}
	return nil, false
}

// RunPlugin runs a credential plugin under a time limit, and returns its exit code.
func RunPlugin(ctx context.Context, command []string) int {
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// A script's own children hold stdout open too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	var exit *exec.ExitError
	switch err := cmd.Run(); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		return exitPluginSlow
	case errors.As(err, &exit) && exit.ExitCode() > 0:
		return exit.ExitCode()
	}
	return 1
}

// pluginError passes on nothing that the plugin printed, which may be a token.
func (c *Client) pluginError(err error) *HopError {
	_, code, exited := strings.Cut(err.Error(), "failed with exit code ")
	code, _, _ = strings.Cut(code, "\n")
	switch {
	case !exited:
		return hopErrorf("the credential plugin %s gave no usable ExecCredential; run it by hand to see why", c.plugin)
	case code == fmt.Sprint(exitPluginSlow):
		return hopErrorf("the credential plugin %s did not finish within %s", c.plugin, pluginTimeout)
	}
	return hopErrorf("the credential plugin %s failed with exit code %s; its own message is on stderr", c.plugin, code)
}
