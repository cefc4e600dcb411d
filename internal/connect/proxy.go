package connect

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/secrets"
)

// A proxy opens tunnels. It works below the HTTP transport, so the proxy and the
// API server share no TLS settings, headers or credentials, and a request has no
// way around it. Its fields are exported for the settings' fingerprint.
type proxy struct {
	Scheme, Address    string
	Username, Password string
	Header             http.Header
	CA                 string
}

// chooseProxy takes cluster.yaml's proxy, then the kubeconfig's, then the environment's.
func chooseProxy(connection fleet.Connection, fromKubeconfig string, server *url.URL, dir secrets.Dir) (*proxy, error) {
	if connection.ProxyURL == fleet.Direct {
		return nil, nil
	}
	text := cmp.Or(connection.ProxyURL, fromKubeconfig)
	if text == "" {
		fromEnvironment, err := httpproxy.FromEnvironment().ProxyFunc()(server)
		switch {
		case err != nil:
			return nil, errors.New("the proxy in the environment is not a valid URL")
		case fromEnvironment != nil:
			text = fromEnvironment.String()
		case connection.ProxySecret != "" || len(connection.ProxyHeader) > 0:
			return nil, errors.New("proxySecret or proxyHeader is set, but no proxy is; set spec.connection.proxyURL, to direct if there is none")
		default:
			return nil, nil
		}
	}
	address, err := fleet.ParseProxyURL(text)
	if err != nil {
		return nil, fmt.Errorf("the proxy in the kubeconfig or the environment %w", err)
	}
	port := cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme], "1080")
	p := &proxy{Scheme: address.Scheme, Address: net.JoinHostPort(address.Hostname(), port), Username: address.User.Username(), Header: http.Header{}}
	p.Password, _ = address.User.Password()
	for name, value := range connection.ProxyHeader {
		p.Header.Set(name, value)
	}
	if connection.ProxySecret == "" {
		return p, nil
	}
	return p, p.addSecret(dir, connection.ProxySecret)
}

func (p *proxy) addSecret(dir secrets.Dir, name string) error {
	secret, err := dir.Proxy(name)
	switch {
	case err != nil:
		return err
	case !secret.Allows(p.Address):
		return fmt.Errorf("proxies/%s/hosts does not list %s, so the credentials are not sent there; correct proxyURL, or add the host", name, p.Address)
	case secret.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(secret.CA)):
		return fmt.Errorf("proxies/%s/ca.crt holds no PEM certificate", name)
	}
	if secret.Username != "" || secret.Password != "" {
		p.Username, p.Password = secret.Username, secret.Password
	}
	for header, value := range secret.Header {
		p.Header.Set(header, value)
	}
	p.CA = secret.CA
	return nil
}

func (p *proxy) String() string { return p.Scheme + "://" + p.Address }

// dial opens a tunnel to server. The proxy resolves the name.
func (p *proxy) dial(ctx context.Context, _, server string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := newDialer().DialContext(ctx, "tcp", p.Address)
	if err != nil {
		return nil, hopErrorf("cannot reach the proxy %s: %v", p, rootCause(err))
	}
	spare := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	open := p.connect
	if strings.HasPrefix(p.Scheme, "socks") {
		open = p.socks
	}
	tunnel, err := open(conn, server)
	if !spare() {
		err = hopErrorf("the proxy %s opened no tunnel to %s within %s; it may be unable to reach the server", p, server, dialTimeout)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return tunnel, nil
}

func (p *proxy) connect(conn net.Conn, server string) (net.Conn, error) {
	if p.Scheme == "https" {
		secured := tls.Client(conn, p.tlsConfig())
		if err := secured.Handshake(); err != nil {
			return nil, hopErrorf("TLS with the proxy %s: %v; its CA goes in ca.crt of the proxySecret", p, err)
		}
		conn = secured
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: server}, Host: server, Header: p.Header.Clone()}
	if p.Username != "" || p.Password != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(p.Username+":"+p.Password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, hopErrorf("the proxy %s dropped the connection: %v", p, rootCause(err))
	}
	// Nothing follows the reply until we speak, so the buffer swallows nothing.
	// No text of the reply is passed on: a proxy may echo the credentials.
	reply, err := http.ReadResponse(bufio.NewReader(conn), request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, hopErrorf("the proxy %s dropped the connection or does not speak HTTP; check its scheme and port", p)
	}
	switch code := reply.StatusCode; {
	case code/100 == 2:
		return conn, nil
	case code == http.StatusProxyAuthRequired:
		return nil, hopErrorf("the proxy %s refused with 407 %s; check the username and password in the cluster's proxySecret", p, http.StatusText(code))
	case code/100 == 5:
		return nil, hopErrorf("the proxy %s cannot reach the server %s (%d %s)", p, server, code, http.StatusText(code))
	default:
		return nil, hopErrorf("the proxy %s refused a tunnel to %s with %d %s; check its rules and proxyHeader", p, server, code, http.StatusText(code))
	}
}

func (p *proxy) tlsConfig() *tls.Config {
	host, _, _ := net.SplitHostPort(p.Address)
	config := &tls.Config{ServerName: host, NextProtos: []string{"http/1.1"}}
	if p.CA != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(p.CA))
	}
	return config
}

func (p *proxy) socks(conn net.Conn, server string) (net.Conn, error) {
	var auth *socks.Auth
	if p.Username != "" {
		auth = &socks.Auth{User: p.Username, Password: p.Password}
	}
	dialer, err := socks.SOCKS5("tcp", p.Address, auth, dialed{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", server)
	}
	if err == nil {
		return conn, nil
	}
	// The library's errors have no types.
	switch cause := rootCause(err).Error(); {
	case strings.Contains(cause, "authentication"):
		return nil, hopErrorf("the proxy %s refused the credentials; check the username and password in the cluster's proxySecret", p)
	case strings.HasPrefix(cause, "unknown error "):
		return nil, hopErrorf("the proxy %s cannot reach the server %s (%s)", p, server, strings.TrimPrefix(cause, "unknown error "))
	default:
		return nil, hopErrorf("the proxy %s dropped the connection or does not speak SOCKS5 (%s); check its scheme, port and proxySecret", p, cause)
	}
}

// dialed hands the SOCKS library a connection that is already open.
type dialed struct{ conn net.Conn }

func (d dialed) Dial(string, string) (net.Conn, error) { return d.conn, nil }
