package lab

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
)

// A Tap stands in front of an API server. It notes each request, and can answer in its place.
type Tap struct {
	Address string

	server   *httptest.Server
	upstream http.Handler
	active   atomic.Int64

	mu        sync.Mutex
	requests  []Request
	intercept func(http.ResponseWriter, *http.Request) bool
}

// A Request is one that reached the tap.
type Request struct {
	Method, Path  string
	Watch, DryRun bool
	Header        http.Header
}

func (r Request) String() string { return r.Method + " " + r.Path }

// IsWrite reports whether it could have changed something.
func (r Request) IsWrite() bool { return r.Method != http.MethodGet && !r.DryRun }

// Tap starts a new one, over TLS and HTTP/2 like the server itself.
func (c *Cluster) Tap() *Tap {
	upstream := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: c.Address})
	upstream.Transport = &http.Transport{TLSClientConfig: c.lab.Certificate.TLS(), ForceAttemptHTTP2: true}
	upstream.FlushInterval, upstream.ErrorLog = -1, log.New(io.Discard, "", 0)
	t := &Tap{upstream: upstream}
	t.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.active.Add(1)
		defer t.active.Add(-1)
		t.mu.Lock()
		t.requests = append(t.requests, Request{Method: r.Method, Path: r.URL.Path, Watch: r.URL.Query().Has("watch"), DryRun: r.URL.Query().Has("dryRun"), Header: r.Header})
		intercept := t.intercept
		t.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			t.Forward(w, r)
		}
	}))
	t.server.EnableHTTP2 = true
	startServer(t.server, &c.lab.Certificate)
	t.Address = t.server.Listener.Addr().String()
	return t
}

// Forward passes a request on. One that is not a watch runs to its end even if its client dies.
func (t *Tap) Forward(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("watch") {
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		r = r.WithContext(ctx)
	}
	t.upstream.ServeHTTP(w, r)
}

// Idle reports whether no request is under way.
func (t *Tap) Idle() bool { return t.active.Load() == 0 }

// Intercept has each request go to answer first, which returns true if it has dealt with it.
func (t *Tap) Intercept(answer func(http.ResponseWriter, *http.Request) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.intercept = answer
}

// Requests returns those since the last Reset that match, or all with nil.
func (t *Tap) Requests(match func(Request) bool) []Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.requests), func(r Request) bool { return match != nil && !match(r) })
}

// Reset forgets the requests so far.
func (t *Tap) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests = nil
}

// Drop ends every connection, and so every watch.
func (t *Tap) Drop() { t.server.CloseClientConnections() }

// Close stops the tap.
func (t *Tap) Close() {
	_ = t.server.Listener.Close() // so that nobody reconnects in between
	t.Drop()
	t.server.Close()
}
