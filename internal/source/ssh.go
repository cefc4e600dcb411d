package source

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"

	gitssh "github.com/go-git/go-git/v5/plumbing/transport/ssh"
	"golang.org/x/net/proxy"

	"github.com/fleetloop/fleetloop/internal/secrets"
)

const dialerScheme = "fleetloop-context"

// exchanges maps a made-up proxy host to the context of an exchange under way.
// go-git's SSH handshake ignores contexts, and a proxy type registered for the
// whole process is its only way to take a connection of ours.
var exchanges = sync.OnceValue(func() *sync.Map {
	contexts := &sync.Map{}
	gitssh.DefaultSSHConfig = nil // ~/.ssh/config could redirect the host
	proxy.RegisterDialerType(dialerScheme, func(address *url.URL, _ proxy.Dialer) (proxy.Dialer, error) {
		dialer, ok := contexts.Load(address.Host)
		if !ok {
			return nil, context.Canceled
		}
		return dialer.(boundDialer), nil
	})
	return contexts
})

func (r *remote) sshAccess(ctx context.Context, credentials secrets.Git) (access, error) {
	if credentials.Identity == "" || credentials.KnownHostsFile == "" {
		return access{}, errors.New("SSH needs a private key in git/identity and the server's key in git/known_hosts, under --secrets-dir")
	}
	user := cmp.Or(r.address.user, credentials.Username, "git")
	auth, err := gitssh.NewPublicKeys(user, []byte(credentials.Identity+"\n"), credentials.Password)
	if err != nil {
		return access{}, fmt.Errorf("git/identity under --secrets-dir is not a usable private key (a passphrase goes in git/password): %w", err)
	}
	hosts, err := gitssh.NewKnownHostsDb(credentials.KnownHostsFile)
	if err != nil {
		return access{}, fmt.Errorf("git/known_hosts under --secrets-dir: %w", err)
	}
	auth.HostKeyCallback = hosts.HostKeyCallback()
	// Otherwise the server may offer a type of key that the file does not list.
	auth.HostKeyAlgorithms = hosts.HostKeyAlgorithms(r.address.hostPort)

	id := rand.Text()
	exchanges().Store(id, boundDialer{ctx})
	context.AfterFunc(ctx, func() { exchanges().Delete(id) })
	a := access{auth: auth, hidden: []string{credentials.Password}}
	a.proxy.URL = dialerScheme + "://" + id
	return a, nil
}

// A boundDialer makes connections, through ALL_PROXY if set, that close when ctx ends.
type boundDialer struct{ ctx context.Context }

func (d boundDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := proxy.Dial(d.ctx, network, address)
	if err == nil {
		context.AfterFunc(d.ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

func (d boundDialer) DialContext(_ context.Context, network, address string) (net.Conn, error) {
	return d.Dial(network, address)
}
