package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/fleetloop/fleetloop/internal/build"
	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/loop"
	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/internal/source"
)

// It does not run in parallel: it counts this process's goroutines and heap.
func TestSoakOfCommitsDriftAndOutagesLeavesNoGrowth(t *testing.T) {
	w := newWorldOn(t, sharedBench(t).servers[0])
	rounds, random := seeded(t, 12, 600)
	w.serveGit(nil, "")
	w.write(files{"clusters/hanging/kustomization.yaml": "resources: [../one]\n"})
	w.setKubeconfig(w.tapped("one"), w.hanging("hanging"))
	keep := rule("v1", "ConfigMap", "retention", "function Retain(d) return d end")
	w.push(probe(), keep)
	options := loop.Options{
		Repo: must(source.Open(source.Options{URL: w.url, CacheDir: t.TempDir(), Timeout: time.Minute}))(t), Path: ".",
		Renderer: render.New(build.NewBuilder(build.DefaultLimits())), Kubeconfig: must(connect.LoadKubeconfig(w.file("kubeconfig")))(t),
		Log: slog.New(slog.DiscardHandler), Report: func(loop.Outcome) {},
	}
	defer options.Renderer.Close()
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- loop.New(options).Run(ctx, 50*time.Millisecond) }()
	defer func() { stop(); check(t, <-stopped) }()

	round := func(n int) {
		name := fmt.Sprint("c", n)
		w.awaitStatus("applied-revision", w.push(probe(), keep, configMap(name, "1"), service(name, "clusterIP: None")))
		if random.IntN(2) == 0 {
			w.tap.Drop()
		}
		w.delete("ConfigMap/" + name)
		w.await("ConfigMap/"+name, value, "1")
		w.tap.Reset()
	}
	measure := func() (goroutines int, heap uint64) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return runtime.NumGoroutine(), stats.HeapAlloc
	}
	const warmUp = 5
	for n := range warmUp {
		round(n)
	}
	goroutines, heap := measure()
	for n := range rounds {
		round(warmUp + n)
	}
	t.Logf("before: %d goroutines, %d KiB", goroutines, heap>>10)
	defer func() { g, h := measure(); t.Logf("after: %d goroutines, %d KiB", g, h>>10) }()
	eventually(t, "goroutines and heap are back where they were", func() bool {
		g, h := measure()
		return g <= goroutines+3 && h <= heap+1<<20
	})
}

func TestSoakOfTwentyThousandObjects(t *testing.T) {
	if os.Getenv("FLEETLOOP_SOAK") == "" {
		t.Skip("it takes minutes; make soak runs it")
	}
	w := newWorld(t)
	objects := configMaps("c", 20_000, "1")
	syncAll := func() string {
		p := w.start(w.loopArgs("sync", []string{"--timeout", "1h"})...)
		<-p.ended
		return p.wait(0).stdout.String()
	}
	w.push(objects...)
	wantText(t, syncAll(), "20000 created")
	wantText(t, w.field("ConfigMap/NS", ".data.inventory-parts"), w.name+"-inventory-")
	w.push(append(objects[2:], configMap("c1", "2"))...)
	wantText(t, syncAll(), "1 updated, 1 pruned")
}
