package source

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"github.com/go-git/go-git/v5/plumbing/revlist"
	"github.com/go-git/go-git/v5/plumbing/storer"
)

// maxPacks bounds the cache: every fetch adds a pack, and go-git collects none.
const maxPacks = 32

// fetchRemote asks what the ref names, and downloads only if that is new.
// Whatever then goes wrong short of a time-out, a fresh clone may cure.
func (r *Repo) fetchRemote(ctx context.Context) (*Snapshot, error) {
	refs, err := r.remote.list(ctx)
	if err != nil {
		return nil, err
	}
	wanted, err := chooseRef(refs, r.ref)
	if err != nil {
		return nil, err
	}
	snapshot, err := r.read(r.cache.repoDir(), wanted)
	if err != nil && !errors.Is(err, errTreeTooLarge) && r.cache.packs() < maxPacks {
		snapshot, err = r.fetchInto(ctx, r.cache.repoDir(), wanted)
		if ctx.Err() != nil || errors.Is(err, errTimedOut) || errors.Is(err, errNoSuchCommit) {
			return nil, errors.Join(err, ctx.Err())
		}
	}
	if err != nil && !errors.Is(err, errTreeTooLarge) {
		snapshot, err = r.cloneAfresh(ctx, wanted)
	}
	if err != nil {
		return nil, err
	}
	return snapshot, r.cache.setHead(snapshot.Commit)
}

func (r *Repo) read(dir string, wanted target) (*Snapshot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	repository, err := git.PlainOpen(dir)
	if err != nil {
		return nil, err
	}
	return r.snapshotOf(repository, wanted)
}

func (r *Repo) fetchInto(ctx context.Context, dir string, wanted target) (_ *Snapshot, err error) {
	defer surviveDamage(&err)
	repository, err := git.PlainOpen(dir)
	if errors.Is(err, git.ErrRepositoryNotExists) {
		repository, err = git.PlainInit(dir, true)
	}
	if err != nil {
		return nil, err
	}
	if err := r.remote.fetch(ctx, repository.Storer, wanted.refSpecs()); err != nil {
		return nil, err
	}
	if wanted.id == "" {
		// The ref may have moved again since it was listed.
		tip, err := repository.Reference(fetchedRef, false)
		if err != nil {
			return nil, err
		}
		wanted.hash = tip.Hash()
	}
	return r.read(dir, wanted)
}

// cloneAfresh replaces the cache only once the new copy is whole.
func (r *Repo) cloneAfresh(ctx context.Context, wanted target) (*Snapshot, error) {
	fresh := r.cache.repoDir() + ".new"
	if err := os.RemoveAll(fresh); err != nil {
		return nil, err
	}
	defer os.RemoveAll(fresh)
	snapshot, err := r.fetchInto(ctx, fresh, wanted)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A damaged cache may have lost these commits; a cluster that needs one says so.
	_ = carryOver(r.cache.repoDir(), fresh, r.cache.kept())
	if err := os.RemoveAll(r.cache.repoDir()); err != nil {
		return nil, err
	}
	return snapshot, os.Rename(fresh, r.cache.repoDir())
}

// carryOver copies the commits that only the old directory has, with their history.
func carryOver(oldDir, newDir string, commits []string) (err error) {
	defer surviveDamage(&err)
	old, err := git.PlainOpen(oldDir)
	if err != nil {
		return err
	}
	fresh, err := git.PlainOpen(newDir)
	if err != nil {
		return err
	}
	var missing []plumbing.Hash
	seen := map[plumbing.Hash]bool{}
	for _, commit := range commits {
		hash := plumbing.NewHash(commit)
		if seen[hash] || fresh.Storer.HasEncodedObject(hash) == nil {
			continue
		}
		objects, err := revlist.Objects(old.Storer, []plumbing.Hash{hash}, nil)
		if err != nil {
			continue // the others may still be whole
		}
		for _, object := range objects {
			if !seen[object] && fresh.Storer.HasEncodedObject(object) != nil {
				missing = append(missing, object)
			}
			seen[object] = true
		}
	}
	if len(missing) == 0 {
		return nil
	}
	pack, err := fresh.Storer.(storer.PackfileWriter).PackfileWriter()
	if err != nil {
		return fmt.Errorf("write a pack: %w", err)
	}
	_, err = packfile.NewEncoder(pack, old.Storer, false).Encode(missing, 0)
	return errors.Join(err, pack.Close())
}
