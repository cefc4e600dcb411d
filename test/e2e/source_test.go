package e2e

import (
	"strings"
	"testing"

	"github.com/fleetloop/fleetloop/test/lab"
)

func (w *world) serveGit(certificate *lab.Certificate, password string) *lab.GitServer {
	server := must(w.repo.ServeHTTP(certificate, password))(w.t)
	w.t.Cleanup(server.Close)
	w.url = server.URL
	return server
}

func TestSyncOverHTTPSThroughAProxyAndOverSSH(t *testing.T) {
	w := newWorld(t)
	certificate := must(lab.NewCertificate())(t)
	https := w.serveGit(&certificate, "git-token-1234")
	address := strings.TrimSuffix(strings.TrimPrefix(https.URL, "https://"), "/fleet.git")
	proxy := startProxy(t, lab.ProxyOptions{Scheme: "http", Routes: files{"git" + lab.Domain + ":443": address}})
	w.url, w.env = "https://git"+lab.Domain+"/fleet.git", []string{"https_proxy=" + proxy.URL}
	w.setSecrets(files{"git/password": "git-token-1234\n", "git/ca.crt": string(certificate.PEM)})
	w.push(configMap("a", "https"))
	w.sync(0)
	w.want("ConfigMap/a", value, "https")

	ssh := must(w.repo.ServeSSH())(t)
	t.Cleanup(ssh.Close)
	address = strings.TrimSuffix(strings.TrimPrefix(ssh.URL, "ssh://git@"), "/fleet.git")
	socks := startProxy(t, lab.ProxyOptions{Scheme: "socks5", Routes: files{address: address}})
	w.url, w.env = ssh.URL, []string{"ALL_PROXY=" + socks.URL}
	w.setSecrets(files{"git/password": lab.Removed, "git/identity": ssh.Identity, "git/known_hosts": ssh.KnownHosts})
	w.push(configMap("a", "ssh"))
	w.sync(0)
	w.want("ConfigMap/a", value, "ssh")
	wantEqual(t, "the use of the SOCKS proxy", len(socks.Tunnels()) > 0, true)
}

func TestRefAndPath(t *testing.T) {
	w := newWorld(t)
	w.write(files{
		"fleet.yaml": lab.Removed, "clusters": lab.Removed, "deploy/fleet.yaml": fleetYAML(""),
		"deploy/clusters/one/kustomization.yaml": "namespace: NS\nresources: [../../../app]\n", "app/kustomization.yaml": "resources: [a.yaml]\n",
	})
	w.pushFiles(files{"app/a.yaml": configMap("a", "tagged")})
	w.git("tag", "-a", "-m", "release", "v1")
	w.git("push", "origin", "v1")
	w.pushFiles(files{"app/a.yaml": configMap("a", "head")})
	wantText(t, w.sync(1), "clusters: there is no such directory")
	w.sync(0, "--path", "./deploy/")
	w.want("ConfigMap/a", value, "head")
	w.sync(0, "--path", "deploy", "--ref", "v1")
	w.want("ConfigMap/a", value, "tagged")
	wantText(t, w.sync(2, "--path", "deploy", "--ref", "mian"), `no branch or tag "mian"`)
}

func TestForcePushesAreFollowed(t *testing.T) {
	w := newWorld(t)
	w.serveGit(nil, "")
	first := w.push(configMap("a", "1"))
	w.runUntilApplied(w.push(configMap("a", "2"), configMap("b", "1")))

	w.git("reset", "--hard", first)
	w.git("push", "--force")
	w.awaitStatus("applied-revision", first)
	w.want("ConfigMap/a", value, "1")
	w.wantAbsent("ConfigMap/b")

	w.write(files{"clusters/one/objects.yaml": configMap("a", "rewritten")})
	w.git("commit", "--all", "--amend", "--message", "a new first commit")
	w.git("push", "--force")
	w.await("ConfigMap/a", value, "rewritten")
}

func TestLastGoodCommitIsEnforcedWhileGitIsDown(t *testing.T) {
	w := newWorld(t)
	git := w.serveGit(nil, "")
	first := w.push(probe(), configMap("a", "1"))
	loop := w.runUntilApplied(first)
	git.Down.Store(true)
	second := w.push(probe(), configMap("b", "1"))
	loop.awaitLog("fetch failed")
	w.settle()
	loop.stop()

	wantText(t, w.sync(2), "503")
	w.delete("ConfigMap/a")
	w.run()
	w.await("ConfigMap/a", value, "1")
	w.wantStatus("applied-revision", first)
	git.Down.Store(false)
	w.awaitStatus("applied-revision", second)
}

func TestStaleCacheDoesNotUndoANewerCommitWhileGitIsDown(t *testing.T) {
	w := newWorld(t)
	git := w.serveGit(nil, "")
	w.push(configMap("a", "1"))
	w.sync(0)
	second := w.push(configMap("a", "2"))
	w.sync(0, "--cache-dir", t.TempDir())

	git.Down.Store(true)
	w.tap.Reset()
	loop := w.run()
	loop.awaitLog("reason=RevisionUnknown")
	wantEqual(t, "the number of writes", len(w.tap.Requests(lab.Request.IsWrite)), 0)
	git.Down.Store(false)
	loop.awaitLog("phase=Ready reason=Synced revision=" + second)
	w.wantNoObjectWrites()
}
