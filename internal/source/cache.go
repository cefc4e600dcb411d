package source

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
)

// A cache is one process's directory for one repository. Everything in it can
// be fetched again, so whatever does not parse is dropped.
type cache struct {
	dir  string
	lock *os.File

	mu    sync.Mutex
	state cacheState
	saved []byte
}

type cacheState struct {
	Head string              `json:"head"`
	Keep map[string][]string `json:"keep"`
}

// openCache locks the first free directory, so that a sync can run beside a run.
func openCache(root, name string) (*cache, error) {
	if root == "" {
		return nil, errors.New("there is no cache directory for the repository; set --cache-dir")
	}
	for slot := 0; ; slot++ {
		c := &cache{dir: filepath.Join(root, "git-v1", fmt.Sprintf("%s-%d", name, slot))}
		err := os.MkdirAll(c.dir, 0o700)
		if err == nil {
			c.lock, err = os.OpenFile(filepath.Join(c.dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
		}
		if err != nil {
			return nil, fmt.Errorf("%w; set --cache-dir to a writable directory", err)
		}
		if err := syscall.Flock(int(c.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
			_ = c.close()
			continue
		} else if err != nil {
			return nil, errors.Join(fmt.Errorf("lock %s: %w", c.dir, err), c.close())
		}
		if text, err := os.ReadFile(c.stateFile()); err != nil || json.Unmarshal(text, &c.state) != nil {
			c.state = cacheState{}
		}
		return c, nil
	}
}

func (c *cache) close() error      { return c.lock.Close() }
func (c *cache) repoDir() string   { return filepath.Join(c.dir, "repo") }
func (c *cache) stateFile() string { return filepath.Join(c.dir, "state.json") }

// packs counts finished packs and those that an interrupted fetch left behind.
func (c *cache) packs() int {
	entries, _ := os.ReadDir(filepath.Join(c.repoDir(), "objects", "pack"))
	return len(slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".idx" }))
}

func (c *cache) head() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state.Head
}

func (c *cache) setHead(commit string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state.Head = commit
	return c.save()
}

func (c *cache) kept() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	commits := append(slices.Concat(slices.Collect(maps.Values(c.state.Keep))...), c.state.Head)
	slices.Sort(commits)
	return slices.Compact(commits)
}

func (c *cache) keep(commits map[string][]string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := maps.Clone(commits)
	for owner, named := range next {
		if named == nil {
			next[owner] = c.state.Keep[owner]
		}
	}
	c.state.Keep = next
	return c.save()
}

func (c *cache) save() error {
	text, err := json.Marshal(c.state)
	if err != nil || bytes.Equal(text, c.saved) {
		return err
	}
	if err := errors.Join(os.MkdirAll(c.dir, 0o700), os.WriteFile(c.stateFile()+".new", text, 0o600)); err != nil {
		return err
	}
	if err := os.Rename(c.stateFile()+".new", c.stateFile()); err != nil {
		return err
	}
	c.saved = text
	return nil
}
