package connect

import (
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

const (
	dialTimeout = 10 * time.Second

	// RequestTimeout bounds one request. It goes in each request's context, since
	// a time-out on the client would cut watches. It is above the server's own
	// 34 s for a write, so that a slow webhook is blamed and not the connection.
	RequestTimeout = 40 * time.Second
)

// A Client reaches one cluster. All its requests share one connection.
type Client struct {
	Objects  dynamic.Interface
	Metadata metadata.Interface

	discovery *discovery.DiscoveryClient
	dialer    *connrotation.Dialer
	route     string // the server and its proxy, for messages
	plugin    string
}

// New makes a client. It connects on first use.
func New(settings Settings) (*Client, error) {
	config := rest.CopyConfig(settings.config)
	c := &Client{route: config.Host, dialer: connrotation.NewDialer(newDialer().DialContext)}
	if server, err := url.Parse(config.Host); err == nil && server.User != nil {
		c.route = server.Host
	}
	if settings.proxy != nil {
		c.route += " (through the proxy " + settings.proxy.String() + ")"
		c.dialer = connrotation.NewDialer(settings.proxy.dial)
	}
	config.Dial = c.dialer.DialContext
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // Dial has chosen already
	config.QPS = -1                                                          // the applier bounds its own parallelism
	config.UserAgent = "fleetloop"
	config.WarningHandler = rest.NoWarnings{} // a warning may quote a Secret
	if config.ExecProvider != nil {
		c.plugin = config.ExecProvider.Command
		if err := superviseExec(config); err != nil {
			return nil, err
		}
	}
	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	if c.Metadata, err = metadata.NewForConfigAndClient(config, shared); err != nil {
		return nil, err
	}
	if c.Objects, err = dynamic.NewForConfigAndClient(config, shared); err != nil {
		return nil, err
	}
	c.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, shared)
	return c, err
}

// Close ends every connection, and with them any watch.
func (c *Client) Close() { c.dialer.CloseAll() }

func newDialer() *net.Dialer { return &net.Dialer{Timeout: dialTimeout, KeepAlive: 30 * time.Second} }
