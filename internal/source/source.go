// Package source turns a Git repository into immutable snapshots, at any
// commit. It knows nothing of Kubernetes. Start at [Open].
package source

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"

	"github.com/fleetloop/fleetloop/internal/secrets"
)

// Options say which repository to follow.
type Options struct {
	URL      string
	Ref      string // branch, tag or commit; empty for the default branch
	CacheDir string
	Secrets  secrets.Dir
	Timeout  time.Duration // for one exchange with the server
}

// A Snapshot is the repository at one commit, whole. It is never modified.
type Snapshot struct {
	Commit string
	Parent string // the first parent; empty for the first commit
	First  string // the first commit of its history, which identifies the repository
	Files  Files
}

// ErrUnknownCommit says that a commit is not in the local copy.
var ErrUnknownCommit = errors.New("the commit is not in the repository")

// A Repo follows one ref of one repository. It is safe for concurrent use, and
// reading a commit never waits for the network.
type Repo struct {
	address address
	ref     string
	remote  *remote // nil for a local path, which is read in place
	cache   *cache  // nil for a local path

	fetching sync.Mutex

	mu      sync.Mutex // guards the rest, and the cache's directory
	latest  *node
	lineage map[plumbing.Hash]ancestry
}

type ancestry struct{ parent, first plumbing.Hash }

// Open checks the options and claims a cache directory. It uses no network.
func Open(options Options) (*Repo, error) {
	address, err := parseAddress(options.URL)
	if err != nil {
		return nil, err
	}
	repo := &Repo{address: address, ref: options.Ref, lineage: map[plumbing.Hash]ancestry{}}
	if address.local != "" {
		return repo, nil
	}
	repo.remote = newRemote(address, options.Secrets, options.Timeout)
	repo.cache, err = openCache(options.CacheDir, repo.Origin())
	return repo, err
}

// Close releases the cache directory.
func (r *Repo) Close() error {
	if r.cache == nil {
		return nil
	}
	return r.cache.close()
}

// String is the repository's address, without any password.
func (r *Repo) String() string { return r.address.display }

// IsLocal reports whether the repository is a path on this machine.
func (r *Repo) IsLocal() bool { return r.remote == nil }

// Origin identifies the address and ref. It survives a rewrite of all history.
func (r *Repo) Origin() string {
	sum := sha256.Sum256([]byte(r.address.identity + "\x00" + r.ref))
	return hex.EncodeToString(sum[:8])
}

// Fetch returns the commit that the ref names now.
func (r *Repo) Fetch(ctx context.Context) (*Snapshot, error) {
	r.fetching.Lock()
	defer r.fetching.Unlock()
	fetch := r.fetchRemote
	if r.remote == nil {
		fetch = r.fetchLocal
	}
	snapshot, err := fetch(ctx)
	if err != nil {
		return nil, fmt.Errorf("fetch %s: %w", r, err)
	}
	return snapshot, nil
}

// Cached returns what the last successful Fetch did, in this process or an earlier one.
func (r *Repo) Cached() (*Snapshot, error) {
	if r.cache == nil {
		return nil, ErrUnknownCommit
	}
	return r.At(r.cache.head())
}

// At returns a commit that has already been fetched, or [ErrUnknownCommit].
func (r *Repo) At(commit string) (*Snapshot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	repository, err := r.open()
	if err != nil {
		return nil, err
	}
	return r.snapshot(repository, plumbing.NewHash(commit))
}

// Descends reports whether ancestor is commit or one of its first parents.
// commit must have come from this Repo.
func (r *Repo) Descends(commit, ancestor string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	wanted := plumbing.NewHash(ancestor)
	for hash := plumbing.NewHash(commit); !hash.IsZero(); hash = r.lineage[hash].parent {
		if hash == wanted {
			return true
		}
	}
	return false
}

// Keep names the commits that each owner still needs, so that they outlive a
// force-push. An owner with a nil list keeps what it had; one left out is dropped.
func (r *Repo) Keep(commits map[string][]string) error {
	if r.cache == nil {
		return nil
	}
	return r.cache.keep(commits)
}

// open returns a new handle, because an old one does not see packs added since.
func (r *Repo) open() (*git.Repository, error) {
	if r.cache != nil {
		return git.PlainOpen(r.cache.repoDir())
	}
	repository, err := git.PlainOpenWithOptions(r.address.local, &git.PlainOpenOptions{EnableDotGitCommonDir: true})
	if errors.Is(err, git.ErrRepositoryNotExists) {
		return nil, errors.New("there is no Git repository there; give its top directory, and use --path for a folder in it")
	}
	return repository, err
}

func (r *Repo) fetchLocal(context.Context) (*Snapshot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	repository, err := r.open()
	if err != nil {
		return nil, err
	}
	if shallow, _ := repository.Storer.Shallow(); len(shallow) > 0 {
		return nil, errors.New("it is a shallow clone, and its first commit identifies the fleet; run git fetch --unshallow")
	}
	refs, err := localRefs(repository)
	if err != nil {
		return nil, err
	}
	wanted, err := chooseRef(refs, r.ref)
	if err != nil {
		return nil, err
	}
	return r.snapshotOf(repository, wanted)
}

func (r *Repo) snapshotOf(repository *git.Repository, wanted target) (_ *Snapshot, err error) {
	defer surviveDamage(&err)
	hash, err := wanted.commit(repository)
	if err != nil {
		return nil, err
	}
	return r.snapshot(repository, hash)
}

func (r *Repo) snapshot(repository *git.Repository, hash plumbing.Hash) (_ *Snapshot, err error) {
	defer surviveDamage(&err)
	commit, err := repository.CommitObject(hash)
	if errors.Is(err, plumbing.ErrObjectNotFound) {
		return nil, ErrUnknownCommit
	} else if err != nil {
		return nil, fmt.Errorf("read commit %s: %w", hash, err)
	}
	if err := r.trace(repository, hash); err != nil {
		return nil, fmt.Errorf("read the history of %s: %w", hash, err)
	}
	reader := treeReader{store: repository.Storer, seen: map[object.TreeEntry]*node{}}
	root, err := reader.read(object.TreeEntry{Mode: filemode.Dir, Hash: commit.TreeHash}, r.latest)
	if err != nil {
		return nil, fmt.Errorf("read commit %s: %w", hash, err)
	}
	r.latest = root
	snapshot := &Snapshot{Commit: hash.String(), First: r.lineage[hash].first.String(), Files: Files{raw: root}}
	if len(commit.ParentHashes) > 0 {
		snapshot.Parent = commit.ParentHashes[0].String()
	}
	return snapshot, nil
}

// trace records the first-parent history of hash, reading only what is new.
func (r *Repo) trace(repository *git.Repository, hash plumbing.Hash) error {
	var chain []plumbing.Hash
	for !hash.IsZero() && r.lineage[hash].first.IsZero() {
		commit, err := repository.CommitObject(hash)
		if err != nil {
			return err
		}
		chain, hash = append(chain, hash), plumbing.ZeroHash
		if len(commit.ParentHashes) > 0 {
			hash = commit.ParentHashes[0]
		}
	}
	for i := len(chain) - 1; i >= 0; i-- {
		first := r.lineage[hash].first
		if first.IsZero() {
			first = chain[i]
		}
		r.lineage[chain[i]] = ancestry{parent: hash, first: first}
		hash = chain[i]
	}
	return nil
}

// surviveDamage turns a panic into an error: go-git trusts its index files.
func surviveDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the repository's files are damaged: %v", cause)
	}
}
