package lab

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// ProxyOptions describe a proxy.
type ProxyOptions struct {
	Scheme             string // http, https, socks5 or socks5h
	Username, Password string
	Certificate        Certificate // for https
	// Routes map each host:port that it can reach to a loopback address. It dials nothing else.
	Routes map[string]string
}

// A Proxy is an HTTP CONNECT or SOCKS5 proxy.
type Proxy struct {
	URL string

	options  ProxyOptions
	listener net.Listener

	mu      sync.Mutex
	tunnels []Tunnel
	open    map[net.Conn]bool
	stalled bool
}

// A Tunnel is one that a client was given.
type Tunnel struct {
	Target string
	Header http.Header
}

// StartProxy listens on a free port.
func StartProxy(options ProxyOptions) (*Proxy, error) {
	listener, err := Listen()
	if err != nil {
		return nil, err
	}
	p := &Proxy{URL: options.Scheme + "://" + listener.Addr().String(), options: options, listener: listener, open: map[net.Conn]bool{}}
	if options.Scheme == "https" {
		config := options.Certificate.TLS()
		config.NextProtos = []string{"h2", "http/1.1"} // real proxies offer both
		listener = tls.NewListener(listener, config)
	}
	go acceptAll(listener, p.serve)
	return p, nil
}

// Tunnels returns all that it has opened.
func (p *Proxy) Tunnels() []Tunnel {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.tunnels)
}

// Stall says whether it takes new connections and never answers them.
func (p *Proxy) Stall(stalled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled = stalled
}

// Drop ends every connection; with reset, abruptly.
func (p *Proxy) Drop(reset bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.open {
		if tcp, ok := conn.(*net.TCPConn); ok && reset {
			_ = tcp.SetLinger(0) // it may be closed already
		}
		_ = conn.Close()
	}
	clear(p.open)
}

// Close stops the proxy.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Drop(false)
}

func (p *Proxy) serve(client net.Conn) {
	p.mu.Lock()
	p.open[client] = true
	stalled := p.stalled
	p.mu.Unlock()
	in := bufio.NewReader(client)
	if stalled {
		_, _ = io.Copy(io.Discard, in)
		return
	}
	negotiate := p.connect
	if strings.HasPrefix(p.options.Scheme, "socks") {
		negotiate = p.socks
	}
	server := negotiate(in, client)
	if server == nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, in) // either end may hang up
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

func (p *Proxy) dial(target string, header http.Header) net.Conn {
	address, known := p.options.Routes[target]
	if !known {
		return nil
	}
	server, err := net.Dial("tcp", address)
	if err != nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tunnels = append(p.tunnels, Tunnel{target, header})
	return server
}

func (p *Proxy) connect(in *bufio.Reader, out io.Writer) net.Conn {
	request, err := http.ReadRequest(in)
	if err != nil || request.Method != http.MethodConnect {
		return nil
	}
	given := request.Header.Get("Proxy-Authorization")
	if p.options.Password != "" && given != "Basic "+base64.StdEncoding.EncodeToString([]byte(p.options.Username+":"+p.options.Password)) {
		// A careless proxy, which echoes what it was sent.
		fmt.Fprintf(out, "HTTP/1.1 407 Not with %s\r\nProxy-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n", given)
		return nil
	}
	server := p.dial(request.Host, request.Header)
	if server == nil {
		fmt.Fprint(out, "HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
		return nil
	}
	fmt.Fprint(out, "HTTP/1.1 200 Connection established\r\n\r\n")
	return server
}

// socks speaks RFC 1928 and RFC 1929. A short read gives zeros, which match nothing.
func (p *Proxy) socks(in *bufio.Reader, out io.Writer) net.Conn {
	read := func(n int) []byte {
		data := make([]byte, n)
		_, _ = io.ReadFull(in, data)
		return data
	}
	counted := func() string { return string(read(int(read(1)[0]))) }
	read(1) // the version
	if methods := counted(); p.options.Password == "" {
		fmt.Fprint(out, "\x05\x00")
	} else if !strings.Contains(methods, "\x02") {
		fmt.Fprint(out, "\x05\xff")
		return nil
	} else {
		fmt.Fprint(out, "\x05\x02")
		read(1)
		if username, password := counted(), counted(); username != p.options.Username || password != p.options.Password {
			fmt.Fprint(out, "\x01\x01")
			return nil
		}
		fmt.Fprint(out, "\x01\x00")
	}
	var host string
	if addressType := read(4)[3]; addressType == 3 {
		host = counted()
	} else {
		host = net.IP(read(4)).String()
	}
	server := p.dial(fmt.Sprintf("%s:%d", host, binary.BigEndian.Uint16(read(2))), nil)
	if server == nil {
		fmt.Fprint(out, "\x05\x04\x00\x01\x00\x00\x00\x00\x00\x00") // host unreachable
		return nil
	}
	fmt.Fprint(out, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	return server
}
