package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetloop/fleetloop/test/lab"
)

const (
	hiddenServer  = "api" + lab.Domain + ":6443"
	proxyPassword = "p@ss:w0rd/for-the-proxy"
)

func startProxy(t *testing.T, options lab.ProxyOptions) *lab.Proxy {
	t.Helper()
	proxy := must(lab.StartProxy(options))(t)
	t.Cleanup(proxy.Close)
	return proxy
}

// hideBehind moves the cluster to a name that only a new proxy resolves.
func (w *world) hideBehind(scheme string) *lab.Proxy {
	certificate := must(lab.NewCertificate())(w.t)
	proxy := startProxy(w.t, lab.ProxyOptions{Scheme: scheme, Username: "site", Password: proxyPassword, Certificate: certificate, Routes: files{hiddenServer: w.tap.Address}})
	w.setKubeconfig(w.hidden())
	w.setSecrets(files{"proxies/gw/username": "site\n", "proxies/gw/password": proxyPassword + "\r\n", "proxies/gw/ca.crt": string(certificate.PEM), "proxies/gw/header.X-Token": "site-token\n"})
	w.write(clusterYAML("connection: {proxyURL: '" + proxy.URL + "', proxySecret: gw, proxyHeader: {X-Site: 'a, b'}}"))
	return proxy
}

func (w *world) hidden() lab.Context {
	context := w.server.Context("one")
	context.Cluster.Server = "https://" + hiddenServer
	return context
}

func wantNoProxyCredentials(t *testing.T, text string) {
	t.Helper()
	wantNoText(t, text, proxyPassword, base64.StdEncoding.EncodeToString([]byte("site:"+proxyPassword)), "site-token")
}

func TestEverythingGoesThroughOneTunnel(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"http", "https", "socks5", "socks5h"} {
		t.Run(scheme, func(t *testing.T) {
			w := newWorld(t)
			proxy := w.hideBehind(scheme)
			loop := w.runUntilApplied(w.push(append(configMaps("c", 20, "1"), probe())...))
			w.settle()

			tunnels := proxy.Tunnels()
			if len(tunnels) != 1 || tunnels[0].Target != hiddenServer {
				t.Fatalf("the tunnels are %v, want one to %s", tunnels, hiddenServer)
			}
			if strings.HasPrefix(scheme, "http") {
				wantEqual(t, "the CONNECT headers", tunnels[0].Header.Get("X-Site")+"|"+tunnels[0].Header.Get("X-Token"), "a, b|site-token")
			}
			var headers string
			for _, request := range w.tap.Requests(nil) {
				headers += fmt.Sprintln(request.Path, request.Watch, request.Header)
			}
			wantText(t, headers, "/apis false", "/configmaps true")
			wantNoText(t, headers, "X-Site", "Proxy-")
			wantNoProxyCredentials(t, headers+loop.output())
		})
	}
}

func TestProxyComesFromTheRepoThenTheKubeconfigThenTheEnvironment(t *testing.T) {
	w := newWorld(t)
	routes := files{hiddenServer: w.tap.Address}
	var proxies []*lab.Proxy
	for _, options := range []lab.ProxyOptions{{Scheme: "http"}, {Scheme: "socks5h", Username: "u", Password: "in-the-url"}, {Scheme: "http"}} {
		options.Routes = routes
		proxies = append(proxies, startProxy(t, options))
	}
	wantTunnels := func(want string) {
		t.Helper()
		w.sync(0)
		wantEqual(t, "the tunnels of each proxy", fmt.Sprint(len(proxies[0].Tunnels()), len(proxies[1].Tunnels()), len(proxies[2].Tunnels())), want)
	}
	w.push(probe())
	w.env = []string{"HTTPS_PROXY=" + proxies[2].URL}
	context := w.hidden()
	w.setKubeconfig(context)
	wantTunnels("0 0 1")

	context.Cluster.ProxyURL = strings.Replace(proxies[1].URL, "://", "://u:in-the-url@", 1)
	w.setKubeconfig(context)
	wantTunnels("0 1 1")

	w.pushFiles(clusterYAML("connection: {proxyURL: '" + proxies[0].URL + "'}"))
	wantTunnels("1 1 1")

	context.Cluster.Server = "https://" + w.tap.Address
	w.setKubeconfig(context)
	w.pushFiles(clusterYAML("connection: {proxyURL: direct}"))
	wantTunnels("1 1 1")
}

func TestErrorNamesTheHopAndNothingGoesDirect(t *testing.T) {
	t.Parallel()
	password := func(w *world, _ *lab.Proxy) { w.setSecrets(files{"proxies/gw/password": proxyPassword + "-old"}) }
	nothing := func(*world, *lab.Proxy) {}
	for name, c := range map[string]struct {
		scheme string
		spoil  func(*world, *lab.Proxy)
		want   string
	}{
		"http password":     {"http", password, "refused with 407"},
		"socks password":    {"socks5", password, "refused the credentials"},
		"http has no route": {"http", nothing, "cannot reach the server"},
		"socks no route":    {"socks5h", nothing, "cannot reach the server"},
		"proxy is down":     {"http", func(_ *world, proxy *lab.Proxy) { proxy.Close() }, "cannot reach the proxy"},
		"proxy's CA":        {"https", func(w *world, _ *lab.Proxy) { w.setSecrets(files{"proxies/gw/ca.crt": string(w.lab.Certificate.PEM)}) }, "TLS with the proxy"},
		"unlisted proxy":    {"http", func(w *world, _ *lab.Proxy) { w.setSecrets(files{"proxies/gw/hosts": "gateway.example.com\n"}) }, "hosts does not list"},
		"no secret":         {"http", func(w *world, _ *lab.Proxy) { w.setSecrets(files{"proxies": lab.Removed}) }, "there is no folder"},
		"no proxy":          {"http", func(w *world, _ *lab.Proxy) { w.write(clusterYAML("connection: {proxySecret: gw}")) }, "but no proxy is"},
		"Git's folder":      {"http", func(w *world, _ *lab.Proxy) { w.write(clusterYAML("connection: {proxySecret: ../git}")) }, "not the name of a folder under proxies/"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			proxy := w.hideBehind(c.scheme)
			w.setKubeconfig(w.tapped("one")) // a direct connection would work
			c.spoil(w, proxy)
			w.push(probe())
			out := w.sync(1)
			wantText(t, out, c.want)
			wantNoProxyCredentials(t, out)
			wantEqual(t, "the number of requests", len(w.tap.Requests(nil)), 0)
		})
	}
}

func TestServerErrorsAreToldFromTheProxys(t *testing.T) {
	w := newWorld(t)
	w.hideBehind("https")
	w.push(probe())
	context := w.hidden()
	context.User.Token = "an-expired-token"
	w.setKubeconfig(context)
	out := w.sync(1)
	wantText(t, out, "the API server https://"+hiddenServer, "refused the token")
	wantNoText(t, out, "an-expired-token")

	// The proxy's CA must not vouch for the server.
	context = w.hidden()
	context.Cluster.CertificateAuthorityData = must(os.ReadFile(w.file("secrets/proxies/gw/ca.crt")))(t)
	w.setKubeconfig(context)
	wantText(t, w.sync(1), "is not trusted")

	w.setKubeconfig(w.hidden())
	w.tap.Intercept(func(out http.ResponseWriter, _ *http.Request) bool {
		out.WriteHeader(http.StatusBadGateway)
		return true
	})
	wantText(t, w.sync(1), "Unreachable", "load balancer in front of it, answers 502")
}

func TestExecCredentialPlugin(t *testing.T) {
	w := newWorld(t)
	w.hideBehind("http")
	w.push(probe())
	usePlugin := func(script string) {
		check(t, os.WriteFile(w.file("plugin"), []byte("#!/bin/sh\n"+script), 0o700))
		context := w.hidden()
		context.User = clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", Command: "./plugin", Args: []string{"--region", "eu"},
			Env: []clientcmdapi.ExecEnvVar{{Name: "TOKEN", Value: w.server.Tokens[1]}}, InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode,
		}}
		w.setKubeconfig(context)
	}
	usePlugin(`[ "$2" = eu ] && echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"'$TOKEN'"}}'`)
	w.sync(0)
	w.wantPresent("ConfigMap/probe")

	usePlugin("echo please log in >&2; exit 3")
	wantText(t, w.sync(1), "failed with exit code 3", "please log in")
	usePlugin("echo $TOKEN")
	out := w.sync(1)
	wantText(t, out, "no usable ExecCredential")
	wantNoText(t, out, w.server.Tokens[1])
	check(t, os.Remove(w.file("plugin")))
	wantText(t, w.sync(1), "credential plugin cannot run")
}
