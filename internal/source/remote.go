package source

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/config"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
	"github.com/go-git/go-git/v5/storage"
	"github.com/go-git/go-git/v5/storage/memory"
	"golang.org/x/net/http/httpproxy"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/secrets"
)

const (
	// listTimeout is shorter than a fetch's, so that a silent server costs little.
	listTimeout = 30 * time.Second
	// maxErrorText keeps a server's error page out of the log.
	maxErrorText = 300
)

var errTimedOut = errors.New("the server did not answer in time; if it is only slow, raise --git-timeout")

// A remote talks to the Git server.
type remote struct {
	address address
	secrets secrets.Dir
	timeout time.Duration
}

// access is what one exchange needs to get in.
type access struct {
	auth  transport.AuthMethod
	ca    []byte
	proxy transport.ProxyOptions
	// hidden are the values that no error may quote.
	hidden []string
}

func newRemote(address address, dir secrets.Dir, timeout time.Duration) *remote {
	// Azure DevOps insists on multi_ack, which go-git leaves out unless this global says otherwise.
	if strings.Contains(address.url, "/_git/") || strings.Contains(address.url, "dev.azure.com") {
		transport.UnsupportedCapabilities = []capability.Capability{capability.ThinPack}
	}
	return &remote{address: address, secrets: dir, timeout: timeout}
}

func (r *remote) list(ctx context.Context) (refs []*plumbing.Reference, err error) {
	err = r.exchange(ctx, min(r.timeout, listTimeout), func(ctx context.Context, a access) (err error) {
		refs, err = r.over(memory.NewStorage()).ListContext(ctx, &git.ListOptions{Auth: a.auth, CABundle: a.ca, ProxyOptions: a.proxy})
		if errors.Is(err, transport.ErrEmptyRemoteRepository) {
			return nil
		}
		return err
	})
	return refs, err
}

func (r *remote) fetch(ctx context.Context, store storage.Storer, specs []config.RefSpec) error {
	return r.exchange(ctx, r.timeout, func(ctx context.Context, a access) error {
		err := r.over(store).FetchContext(ctx, &git.FetchOptions{
			RefSpecs: specs, Tags: git.NoTags, Force: true, Auth: a.auth, CABundle: a.ca, ProxyOptions: a.proxy,
		})
		if errors.Is(err, git.NoErrAlreadyUpToDate) {
			return nil
		}
		return err
	})
}

func (r *remote) over(store storage.Storer) *git.Remote {
	return git.NewRemote(store, &config.RemoteConfig{Name: git.DefaultRemoteName, URLs: []string{r.address.url}})
}

// exchange runs one conversation with fresh credentials, and explains its failure.
func (r *remote) exchange(parent context.Context, timeout time.Duration, talk func(context.Context, access) error) error {
	credentials, err := r.secrets.Git()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	prepare := r.httpAccess
	if r.address.protocol == "ssh" {
		prepare = r.sshAccess
	}
	a, err := prepare(ctx, credentials)
	if err != nil {
		return err
	}
	switch err := talk(ctx, a); {
	case err == nil:
		return nil
	case parent.Err() != nil:
		return parent.Err()
	case ctx.Err() != nil:
		return fmt.Errorf("after %s: %w", timeout, errTimedOut)
	default:
		text := strings.Join(strings.Fields(object.Mask(err.Error(), a.hidden)), " ")
		return fmt.Errorf("%.*s%s", maxErrorText, text, hint(err))
	}
}

func hint(err error) string {
	var untrusted *tls.CertificateVerificationError
	switch text := err.Error(); {
	case errors.Is(err, transport.ErrAuthenticationRequired), errors.Is(err, transport.ErrAuthorizationFailed):
		return "; check git/username and git/password under --secrets-dir"
	case errors.Is(err, transport.ErrRepositoryNotFound):
		return "; check the URL, and that the credentials may read it"
	case errors.As(err, &untrusted):
		return "; put the server's CA in git/ca.crt under --secrets-dir"
	case strings.Contains(text, "knownhosts:"):
		return "; the server's key is not the one in git/known_hosts under --secrets-dir"
	case strings.Contains(text, "unable to authenticate"):
		return "; the server refused the key in git/identity under --secrets-dir"
	}
	return ""
}

func (r *remote) httpAccess(_ context.Context, credentials secrets.Git) (access, error) {
	a := access{ca: []byte(credentials.CA)}
	if credentials.CA != "" && !x509.NewCertPool().AppendCertsFromPEM(a.ca) {
		return access{}, errors.New("git/ca.crt under --secrets-dir holds no PEM certificate")
	}
	user, password := cmp.Or(credentials.Username, r.address.user), cmp.Or(credentials.Password, r.address.password)
	if user != "" || password != "" {
		user = cmp.Or(user, "git") // hosts take a token under any name
		a.auth = &githttp.BasicAuth{Username: user, Password: password}
		a.hidden = []string{user + ":" + password, cmp.Or(password, user)}
	}
	server, err := url.Parse(r.address.url)
	if err != nil {
		return access{}, err
	}
	// Unlike Go, Git also honours ALL_PROXY.
	environment, all := httpproxy.FromEnvironment(), cmp.Or(os.Getenv("ALL_PROXY"), os.Getenv("all_proxy"))
	environment.HTTPProxy, environment.HTTPSProxy = cmp.Or(environment.HTTPProxy, all), cmp.Or(environment.HTTPSProxy, all)
	proxy, err := environment.ProxyFunc()(server)
	if err != nil || proxy == nil {
		return a, err
	}
	a.proxy.URL = proxy.String()
	if password, ok := proxy.User.Password(); ok {
		a.hidden = append(a.hidden, proxy.User.String(), password)
	}
	return a, nil
}
