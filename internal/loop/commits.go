package loop

import (
	"sync"

	"k8s.io/utils/lru"

	"github.com/fleetloop/fleetloop/internal/build"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/source"
)

const (
	// liveCommits is how many commits stay loaded beyond those that workers hold.
	liveCommits = 4
	// maxLookBack bounds the search for a commit with valid settings.
	maxLookBack = 100
)

// A commit is a snapshot with its fleet loaded. It is never modified.
type commit struct {
	*source.Snapshot
	tree  *build.Tree
	fleet *fleet.Fleet // nil if err is set
	err   error
}

// cluster returns the cluster as this commit has it, or why it is not usable.
func (c *commit) cluster(name string) (*fleet.Cluster, error) {
	if c.err != nil {
		return nil, c.err
	} else if cluster := c.fleet.Cluster(name); cluster != nil {
		return cluster, cluster.Err
	}
	return nil, errNotInCommit
}

// settings are one cluster's, from the newest commit in which they are valid.
type settings struct {
	fleet   fleet.Settings
	cluster *fleet.Cluster // nil if there is no such commit
}

// commits loads commits for the loop and its workers.
type commits struct {
	repo *source.Repo
	path string

	mu     sync.Mutex
	loaded *lru.Cache

	// The loop's alone.
	settingsOf *commit
	settings   map[string]settings
}

func newCommits(repo *source.Repo, path string) *commits {
	return &commits{repo: repo, path: path, loaded: lru.New(liveCommits)}
}

func (c *commits) load(snapshot *source.Snapshot) *commit {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, ok := c.loaded.Get(snapshot.Commit); ok {
		return known.(*commit)
	}
	loaded := &commit{Snapshot: snapshot, tree: build.NewTree(snapshot.Files)}
	loaded.fleet, loaded.err = fleet.Load(snapshot.Files, c.path)
	c.loaded.Add(snapshot.Commit, loaded)
	return loaded
}

func (c *commits) at(revision string) (*commit, error) {
	if known, ok := c.loaded.Get(revision); ok {
		return known.(*commit), nil
	}
	snapshot, err := c.repo.At(revision)
	if err != nil {
		return nil, err
	}
	return c.load(snapshot), nil
}

// settingsAt returns every cluster's settings. A cluster that head breaks keeps
// those that it had, so that it can still be reached, repaired and told why.
func (c *commits) settingsAt(head *commit) map[string]settings {
	if c.settingsOf == head {
		return c.settings
	}
	previous := c.settings
	c.settingsOf = head
	if head.err != nil && previous != nil {
		return previous
	}
	history := c.history(head)
	var listing *commit // the newest with a valid fleet.yaml
	for i := 0; listing == nil && history(i) != nil; i++ {
		if history(i).err == nil {
			listing = history(i)
		}
	}
	if listing == nil {
		return nil
	}
	c.settings = map[string]settings{}
	for _, cluster := range listing.fleet.Clusters {
		found := previous[cluster.Name]
		if cluster.Err == nil {
			found = settings{listing.fleet.Settings, cluster}
		}
		for i := 1; found.cluster == nil && history(i) != nil; i++ {
			if older, err := history(i).cluster(cluster.Name); err == nil {
				found = settings{history(i).fleet.Settings, older}
			} else if older == nil && history(i).err == nil {
				break // it was added after this commit
			}
		}
		c.settings[cluster.Name] = found
	}
	return c.settings
}

// history returns a function that gives head's nth first parent, or nil, loading each once.
func (c *commits) history(head *commit) func(n int) *commit {
	chain := []*commit{head}
	return func(n int) *commit {
		for len(chain) <= min(n, maxLookBack) && chain[len(chain)-1].Parent != "" {
			parent, err := c.at(chain[len(chain)-1].Parent)
			if err != nil {
				break
			}
			chain = append(chain, parent)
		}
		if n >= len(chain) {
			return nil
		}
		return chain[n]
	}
}
