// Package connect turns a cluster's settings into one client whose every
// request goes through that cluster's proxy. Start at [Kubeconfig.Resolve].
package connect

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/secrets"
)

// A Kubeconfig is the merged kubeconfig files at one moment.
type Kubeconfig struct {
	rules  *clientcmd.ClientConfigLoadingRules
	config *clientcmdapi.Config
	sum    [sha256.Size]byte
}

// LoadKubeconfig reads the files in paths, a list like $PATH, or else $KUBECONFIG
// or the default file.
func LoadKubeconfig(paths string) (*Kubeconfig, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules, rules.WarnIfAllMissing = nil, false
	if files := filepath.SplitList(paths); len(files) == 1 {
		rules.ExplicitPath = paths
	} else if len(files) > 1 {
		rules.Precedence = files
	}
	return (&Kubeconfig{rules: rules}).Reload()
}

// Reload returns k itself if its files have not changed.
func (k *Kubeconfig) Reload() (*Kubeconfig, error) {
	hash := sha256.New()
	for _, file := range k.rules.GetLoadingPrecedence() {
		content, _ := os.ReadFile(file) // Load reports what cannot be read
		hash.Write(append(content, 0))
	}
	fresh := &Kubeconfig{rules: k.rules, sum: [sha256.Size]byte(hash.Sum(nil))}
	if k.config != nil && fresh.sum == k.sum {
		return k, nil
	}
	var err error
	if fresh.config, err = k.rules.Load(); err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return fresh, nil
}

// Settings are all that it takes to reach one cluster, credentials included.
type Settings struct {
	config      *rest.Config
	proxy       *proxy // nil for a direct connection
	fingerprint [sha256.Size]byte
}

// Equal reports whether a client made from s would serve for other.
func (s Settings) Equal(other Settings) bool { return s.fingerprint == other.fingerprint }

// Resolve gathers a cluster's settings, reading its certificates and secrets afresh.
func (k *Kubeconfig) Resolve(connection fleet.Connection, dir secrets.Dir) (Settings, error) {
	config, proxyURL, err := k.restConfig(connection)
	if err != nil {
		return Settings{}, err
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return Settings{}, fmt.Errorf("kubeconfig context %q: %w", connection.Context, err)
	}
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return Settings{}, fmt.Errorf("kubeconfig context %q: %w", connection.Context, err)
	}
	s := Settings{config: config}
	if s.proxy, err = chooseProxy(connection, proxyURL, server, dir); err != nil {
		return Settings{}, err
	}
	hash := sha256.New()
	encoder := json.NewEncoder(hash)
	err = errors.Join(
		encoder.Encode([]string{config.Host, config.Username, config.Password, config.BearerToken, config.BearerTokenFile}),
		encoder.Encode(config.TLSClientConfig), encoder.Encode(config.Impersonate),
		encoder.Encode(config.ExecProvider), encoder.Encode(config.AuthProvider), encoder.Encode(s.proxy),
	)
	s.fingerprint = [sha256.Size]byte(hash.Sum(nil))
	return s, err
}

// restConfig returns the context's proxy-url apart, because client-go rejects socks5h.
func (k *Kubeconfig) restConfig(connection fleet.Connection) (config *rest.Config, proxyURL string, err error) {
	if connection.InCluster {
		if config, err = rest.InClusterConfig(); err != nil {
			return nil, "", fmt.Errorf("inCluster is set, but the reconciler is not in a pod with a service account: %w", err)
		}
		return config, "", nil
	}
	name := connection.Context
	context := k.config.Contexts[name]
	if context == nil {
		return nil, "", fmt.Errorf("the kubeconfig (%s) has no context %q; add it, or name another in spec.connection.context",
			strings.Join(k.rules.GetLoadingPrecedence(), ", "), name)
	}
	cluster := k.config.Clusters[context.Cluster].DeepCopy()
	if cluster == nil || cluster.Server == "" {
		return nil, "", fmt.Errorf("kubeconfig context %q names the cluster %q, which has no server", name, context.Cluster)
	}
	proxyURL, cluster.ProxyURL = cluster.ProxyURL, ""
	one := clientcmdapi.NewConfig()
	one.Contexts[name], one.Clusters[context.Cluster] = context, cluster
	if user := k.config.AuthInfos[context.AuthInfo]; user != nil {
		one.AuthInfos[context.AuthInfo] = user.DeepCopy()
	}
	if config, err = clientcmd.NewNonInteractiveClientConfig(*one, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig(); err != nil {
		return nil, "", fmt.Errorf("kubeconfig context %q: %w", name, err)
	}
	return config, proxyURL, nil
}
