package e2e

import (
	"crypto/rand"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fleetloop/fleetloop/test/lab"
)

// seeded returns the short form's rounds and seed, or under make soak the long form's.
func seeded(t *testing.T, short, long int) (int, *mathrand.Rand) {
	seed, err := strconv.ParseUint(os.Getenv("FLEETLOOP_SOAK"), 10, 64)
	if err != nil {
		seed, long = 1, short
	}
	t.Logf("%d rounds with seed %d", long, seed)
	return long, mathrand.New(mathrand.NewPCG(seed, 0))
}

// answerWith writes a Status, as an API server would.
func answerWith(out http.ResponseWriter, code int, reason string) bool {
	out.Header().Set("Content-Type", "application/json")
	out.WriteHeader(code)
	fmt.Fprintf(out, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q,"message":%[2]q}`, code, reason)
	return true
}

func TestCrashAtAnyPointLeavesNoOrphanAndDeletesNothingWanted(t *testing.T) {
	w := newWorld(t)
	rounds, random := seeded(t, 8, 200)
	w.write(files{"fleet.yaml": fleetYAML("prune: {maxPercent: 100}")})
	var mu sync.Mutex
	wanted := map[string]string{}
	pushRandom := func() {
		mu.Lock()
		defer mu.Unlock()
		manifests := []string{probe()}
		for i := range 10 {
			name := fmt.Sprint("c", i)
			if random.IntN(3) == 0 {
				delete(wanted, name)
			} else if wanted[name] == "" || random.IntN(2) == 0 {
				wanted[name] = fmt.Sprint(random.IntN(3))
			}
			if wanted[name] != "" {
				manifests = append(manifests, configMap(name, wanted[name]))
			}
		}
		w.push(manifests...)
	}
	var victim atomic.Pointer[process]
	var requestsLeft atomic.Int64
	w.tap.Intercept(func(out http.ResponseWriter, r *http.Request) bool {
		mu.Lock()
		if name := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]; r.Method == http.MethodDelete && wanted[name] != "" {
			t.Errorf("%s is in Git, and was deleted", name)
		}
		mu.Unlock()
		p := victim.Load()
		if p == nil || requestsLeft.Add(-1) != 0 {
			return false
		}
		if len(w.tap.Requests(nil))%2 == 0 {
			w.tap.Forward(out, r) // the server has it, and the reply is lost
		}
		p.kill()
		return true
	})
	kills := 0
	for round := range rounds {
		// Two crashes in a row, at different commits, so that the second inherits the first's loose ends.
		for range 2 {
			pushRandom()
			requestsLeft.Store(int64(6 + random.IntN(22)))
			p := w.start(w.loopArgs("sync", nil)...)
			victim.Store(p)
			<-p.ended
			if victim.Store(nil); p.cmd.ProcessState.ExitCode() == -1 {
				kills++
			}
			eventually(t, "the crashed sync's requests have ended", w.tap.Idle)
		}
		if random.IntN(2) == 0 {
			pushRandom()
		}
		w.sync(0)
		if got, want := w.names("ConfigMap"), append(slices.Sorted(maps.Keys(wanted)), "probe"); !slices.Equal(got, want) {
			t.Fatalf("round %d: the cluster has %v, want %v", round, got, want)
		}
		for name, content := range wanted {
			w.want("ConfigMap/"+name, value, content)
		}
	}
	if t.Logf("%d syncs were killed", kills); kills < rounds {
		t.Error("too few syncs were killed for the test to mean much")
	}
}

func TestAPIServerRestart(t *testing.T) {
	t.Parallel()
	server := must(sharedBench(t).lab.StartClusters("restarting-" + rand.Text()))(t)[0]
	t.Cleanup(server.Stop)
	w := newWorldOn(t, server)
	w.setKubeconfig(server.Context("one"))
	loop := w.runUntilApplied(w.push(probe(), configMap("a", "1")))
	server.Stop()
	loop.awaitLog("phase=Unreachable")
	second := w.push(probe(), configMap("b", "1"))
	check(t, server.Start())
	w.awaitStatus("applied-revision", second, "phase", "Ready")
	w.wantAbsent("ConfigMap/a")
	w.settle()
}

func TestProxyThatDropsResetsOrStalls(t *testing.T) {
	w := newWorld(t)
	proxy := w.hideBehind("http")
	loop := w.runUntilApplied(w.push(probe()))
	for _, reset := range []bool{false, true} {
		proxy.Drop(reset)
		w.settle()
	}
	proxy.Stall(true)
	proxy.Drop(false)
	w.delete("ConfigMap/probe")
	loop.awaitLog("opened no tunnel")
	proxy.Stall(false)
	w.await("ConfigMap/probe", value, "git")
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	w := newWorld(t)
	var seen sync.Map
	w.tap.Intercept(func(out http.ResponseWriter, r *http.Request) bool {
		if _, again := seen.LoadOrStore(r.Method+r.URL.Path, true); again {
			return false
		}
		out.Header().Set("Retry-After", "1")
		return answerWith(out, http.StatusTooManyRequests, "TooManyRequests")
	})
	w.push(configMaps("c", 5, "1")...)
	wantText(t, w.sync(0), "5 created")
}

func TestEditDuringAnExpiredWatchIsFound(t *testing.T) {
	w := newWorld(t)
	expire := make(chan struct{})
	var expired atomic.Bool
	w.tap.Intercept(func(out http.ResponseWriter, r *http.Request) bool {
		if !r.URL.Query().Has("watch") || expired.Load() {
			return false
		}
		// A watch that delivers nothing, and then says that its version is too old.
		out.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(out).Flush()
		select {
		case <-expire:
		case <-r.Context().Done():
		}
		fmt.Fprintln(out, `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","code":410,"reason":"Expired"}}`)
		return true
	})
	w.runUntilApplied(w.push(probe()))
	w.patch("someone", "ConfigMap/probe", "{data: {value: unseen}}")
	expired.Store(true)
	close(expire)
	w.await("ConfigMap/probe", value, "git")
}

func TestAggregatedAPIWithoutABackendAndADeadConversionWebhook(t *testing.T) {
	t.Parallel()
	server := must(sharedBench(t).lab.StartClusters("ailing-" + rand.Text()))(t)[0]
	t.Cleanup(server.Stop)
	w := newWorldOn(t, server)
	w.kubectlWith("---\n"+crd("Widget"), "apply", "-f", "-")
	w.kubectlWith("---\n"+strings.ReplaceAll(crd("Gadget", "v2"), "NS.example.com", "unrelated.example.com"), "apply", "-f", "-")
	w.kubectl("wait", "--for=condition=Established", "crd", "--all")
	w.kubectlWith(`{"apiVersion":"unrelated.example.com/v1","kind":"Gadget","metadata":{"name":"g"}}`, "create", "-f", "-")
	w.kubectl("patch", "crd", "gadgets.unrelated.example.com", "--type=merge", "-p",
		`{"spec":{"conversion":{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],"clientConfig":{"url":"https://`+must(lab.FreeAddress())(t)+`"}}}}}`)
	w.push(configMap("a", "1"), custom("Widget", "stays", ""), custom("Widget", "leaves", ""))
	w.sync(0)

	// The Widgets' group is handed to a Service that does not exist.
	apiService := "v1." + w.name + ".example.com"
	w.kubectl("patch", "apiservice", apiService, "--type=merge", "-p",
		`{"metadata":{"labels":null},"spec":{"insecureSkipTLSVerify":true,"service":{"namespace":"default","name":"absent"}}}`)
	eventually(t, "the group is down", func() bool {
		_, err := server.Kubectl("", "get", "--raw", w.expand("/apis/NS.example.com/v1"))
		return err != nil
	})
	w.push(configMap("a", "2"), custom("Widget", "stays", ""))
	wantText(t, w.sync(1), "Widget/"+w.name+"/stays", "is not answering")
	w.want("ConfigMap/a", value, "2")

	w.kubectl("delete", "apiservice", apiService)
	w.kubectl("annotate", "crd", "widgets."+w.name+".example.com", "registered=again")
	w.run()
	w.awaitStatus("phase", "Ready")
	w.wantPresent("Widget/stays")
	w.wantAbsent("Widget/leaves")
}

func TestWebhookThatIsDownDoesNotBlockItsOwnFix(t *testing.T) {
	t.Parallel()
	// One that covers ConfigMaps also refuses the claim.
	for _, resource := range []string{"services", "configmaps"} {
		for name, fix := range map[string]string{"relaxed": deadWebhook(resource, "Ignore"), "removed": ""} {
			t.Run(resource+" "+name, func(t *testing.T) {
				w := newWorld(t)
				w.push(probe(), service("web", "ports: [{port: 80}]"), deadWebhook("secrets", "Fail"))
				w.sync(0)
				w.apply("fleetloop/NS", strings.Replace(deadWebhook(resource, "Fail"), "{name: NS}", "{name: NS, labels: {fleetloop.dev/fleet: NS}}", 1))
				w.awaitRefusal("label", resource, "--all", "a=b")
				w.push(probe(), service("web", "ports: [{port: 81}]"), fix)
				w.sync(0, "--wait", "--timeout", "2m")
				w.want("Service/web", ".spec.ports[*].port", "81")
			})
		}
	}
}

func TestRotatedCredentialsAndAChangedAddress(t *testing.T) {
	w := newWorld(t)
	proxy := w.hideBehind("http")
	w.setSecrets(files{"proxies/gw/password": "the-old-one"})
	context := w.hidden()
	context.User.Token = "the-old-one"
	w.setKubeconfig(context)
	commit := w.push(probe())
	loop := w.run()
	loop.awaitLog("refused with 407")
	w.setSecrets(files{"proxies/gw/password": proxyPassword})
	loop.awaitLog("refused the token")
	w.setKubeconfig(w.hidden())
	w.awaitStatus("applied-revision", commit)

	moved := w.server.Tap()
	t.Cleanup(moved.Close)
	context = w.tapped("one")
	context.Cluster.Server = "https://" + moved.Address
	w.setKubeconfig(context)
	w.awaitStatus("applied-revision", w.pushFiles(clusterYAML("connection: {proxyURL: direct}")))
	eventually(t, "the old watches have ended", w.tap.Idle)
	proxy.Close()
	w.settle()
}

func TestDeletedStatusOrInventory(t *testing.T) {
	w := newWorld(t)
	commit := w.push(probe(), configMap("a", "1"), configMap("b", "1"), configMap("c", "1"))
	loop := w.runUntilApplied(commit)
	w.delete("ConfigMap/NS")
	w.awaitStatus("applied-revision", commit, "phase", "Ready")
	w.patch("someone", "ConfigMap/NS", "{binaryData: {inventory.json.gz: AAAA}}")
	w.awaitStatus("applied-revision", w.push(probe(), configMap("b", "1"), configMap("c", "1")))
	w.wantAbsent("ConfigMap/a")
	loop.stop()

	// With nobody to remember it, what left Git meanwhile stays, and the rest is tracked again.
	w.delete("ConfigMap/NS")
	w.push(probe(), configMap("c", "1"))
	w.tap.Reset()
	w.sync(0)
	wantEqual(t, "the objects patched", len(w.tap.Requests(func(r lab.Request) bool { return r.IsWrite() && r.Method == http.MethodPatch })), 0)
	w.push(probe())
	w.sync(0)
	w.wantPresent("ConfigMap/b")
	w.wantAbsent("ConfigMap/c")
}
