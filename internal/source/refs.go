package source

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/config"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"
)

// fetchedRef is where the cache stores the ref that it follows.
const fetchedRef = plumbing.ReferenceName("refs/fetched/tip")

var (
	commitID = regexp.MustCompile(`^[0-9a-fA-F]{7,40}$`)

	errNoSuchCommit = errors.New("no branch or tag holds that commit; check --ref, and that it was pushed")
)

// A target is what --ref stands for: a ref and its value, or else a commit id.
type target struct {
	name plumbing.ReferenceName
	hash plumbing.Hash
	id   string
}

func chooseRef(refs []*plumbing.Reference, ref string) (target, error) {
	byName := map[plumbing.ReferenceName]*plumbing.Reference{}
	var branches []string
	for _, reference := range refs {
		byName[reference.Name()] = reference
		if reference.Name().IsBranch() && len(branches) < 5 {
			branches = append(branches, reference.Name().Short())
		}
	}
	lookUp := func(name plumbing.ReferenceName) (target, bool) {
		found := byName[name]
		if found != nil && found.Type() == plumbing.SymbolicReference {
			found = byName[found.Target()]
		}
		if found == nil {
			return target{}, false
		}
		return target{name: found.Name(), hash: found.Hash()}, true
	}
	if ref == "" {
		ref = plumbing.HEAD.String()
	}
	exact, isExact := lookUp(plumbing.ReferenceName(ref))
	branch, isBranch := lookUp(plumbing.NewBranchReferenceName(ref))
	tag, isTag := lookUp(plumbing.NewTagReferenceName(ref))
	switch {
	case isExact:
		return exact, nil
	case isBranch && isTag:
		return target{}, fmt.Errorf("%q is both a branch and a tag; use --ref %s or --ref %s", ref, branch.name, tag.name)
	case isBranch:
		return branch, nil
	case isTag:
		return tag, nil
	case commitID.MatchString(ref):
		return target{id: strings.ToLower(ref)}, nil
	case len(branches) == 0:
		return target{}, errors.New("the repository has no branches; push a commit first")
	case ref == plumbing.HEAD.String():
		return target{}, fmt.Errorf("the repository's default branch does not exist; choose one with --ref, such as %s", strings.Join(branches, ", "))
	}
	return target{}, fmt.Errorf("there is no branch or tag %q; its branches include %s", ref, strings.Join(branches, ", "))
}

// refSpecs say what to fetch. Without the +, go-git ignores a force-push and reports success.
func (t target) refSpecs() []config.RefSpec {
	if t.id != "" {
		// Stock Git does not serve a commit by its id.
		return []config.RefSpec{"+refs/heads/*:refs/fetched/heads/*", "+refs/tags/*:refs/fetched/tags/*"}
	}
	return []config.RefSpec{config.RefSpec(fmt.Sprintf("+%s:%s", t.name, fetchedRef))}
}

// commit finds the target's commit in a local repository, looking through tags.
func (t target) commit(repository *git.Repository) (plumbing.Hash, error) {
	if t.id != "" {
		hash, err := repository.ResolveRevision(plumbing.Revision(t.id))
		if err != nil {
			return plumbing.ZeroHash, fmt.Errorf("%s: %w", t.id, errNoSuchCommit)
		}
		return *hash, nil
	}
	for hash := t.hash; ; {
		found, err := repository.Object(plumbing.AnyObject, hash)
		if err != nil {
			return plumbing.ZeroHash, fmt.Errorf("read %s: %w", t.name, err)
		}
		tag, isTag := found.(*object.Tag)
		if !isTag {
			return hash, nil
		}
		hash = tag.Target
	}
}

func localRefs(repository *git.Repository) ([]*plumbing.Reference, error) {
	all, err := repository.References()
	if err != nil {
		return nil, err
	}
	var refs []*plumbing.Reference
	err = all.ForEach(func(reference *plumbing.Reference) error {
		refs = append(refs, reference)
		return nil
	})
	return refs, err
}
