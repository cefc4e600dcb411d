package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if _, ok := Child(os.Args[1:]); ok {
		os.Exit(Serve(misbehave))
	}
	m.Run()
}

func misbehave(request []byte, ask Ask) ([]byte, error) {
	switch job, argument, _ := strings.Cut(string(request), " "); job {
	case "ask":
		fmt.Println("noise on stdout")
		return ask([]byte(argument))
	case "hang":
		_, _ = ask(nil)
		<-time.After(time.Hour)
	case "grow":
		for heap := [][]byte{}; len(heap) < 4096; {
			heap = append(heap, []byte(strings.Repeat("x", 1<<20)))
		}
	case "panic":
		panic("boom")
	case "exit":
		os.Exit(9)
	case "env":
		return []byte(strings.Join(os.Environ(), " ")), nil
	case "fetch":
		reply, err := http.Get(argument)
		if err == nil {
			err = reply.Body.Close()
		}
		return nil, err
	}
	return fmt.Append(nil, os.Getpid()), nil
}

func newPool(t *testing.T, limit time.Duration) *Pool {
	pool := NewPool("test", 1, Limits{Time: limit, Memory: 64 << 20})
	t.Cleanup(pool.Close)
	return pool
}

func run(ctx context.Context, pool *Pool, job string) (string, error) {
	reply, err := pool.Run(ctx, []byte(job), func(question []byte) []byte { return append(question, '!') })
	return string(reply), err
}

func TestChildIsReusedAndAsksItsParent(t *testing.T) {
	pool := newPool(t, time.Minute)
	first, _ := run(t.Context(), pool, "pid")
	if got, err := run(t.Context(), pool, "ask hello"); got != "hello!" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if second, _ := run(t.Context(), pool, "pid"); first == "" || first != second {
		t.Errorf("the jobs ran in processes %q and %q", first, second)
	}
}

func TestBadJobFailsAloneAndThePoolGoesOn(t *testing.T) {
	for job, want := range map[string]string{"hang": "limit of 1s", "grow": "limit of 64 MiB", "panic": "crashed: boom", "exit": "exit status 9"} {
		limit := time.Minute
		if job == "hang" {
			limit = time.Second
		}
		pool := newPool(t, limit)
		if _, err := run(t.Context(), pool, job); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", job, err, want)
		}
		if _, err := run(t.Context(), pool, "pid"); err != nil {
			t.Errorf("after %s: %v", job, err)
		}
	}
}

func TestChildHasNoCredentialsAndNoHTTP(t *testing.T) {
	t.Setenv("GIT_TOKEN", "secret")
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the child made a request") }))
	defer server.Close()
	pool := newPool(t, time.Minute)
	if env, err := run(t.Context(), pool, "env"); err != nil || strings.Contains(env, "GIT_TOKEN") {
		t.Errorf("got %q, %v", env, err)
	}
	if _, err := run(t.Context(), pool, "fetch "+server.URL); err == nil || !strings.Contains(err.Error(), "no network") {
		t.Errorf("got %v", err)
	}
}

func TestSlowJobGivesUpItsTurnAndCanBeCancelled(t *testing.T) {
	pool := newPool(t, time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	began, ended := make(chan struct{}), make(chan error)
	go func() {
		_, err := pool.Run(ctx, []byte("hang"), func([]byte) []byte { close(began); return nil })
		ended <- err
	}()
	<-began
	if _, err := run(t.Context(), pool, "pid"); err != nil {
		t.Error(err)
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestChildThatDiedWhileIdleIsReplaced(t *testing.T) {
	pool := newPool(t, time.Minute)
	if _, err := run(t.Context(), pool, "pid"); err != nil {
		t.Fatal(err)
	}
	pool.idle[0].kill()
	if _, err := run(t.Context(), pool, "pid"); err != nil {
		t.Error(err)
	}
}
