package source

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/storer"
)

const maxTreeSize = 1 << 30

var errTreeTooLarge = fmt.Errorf("its files add up to more than %d MiB, the limit; keep the fleet in a smaller repository", maxTreeSize>>20)

// A node is a file or directory of a commit, copied out of the store because
// go-git is unsafe even for concurrent readers. Commits share their equal nodes.
type node struct {
	hash     plumbing.Hash
	mode     fs.FileMode // ModeIrregular marks a submodule
	size     int64       // of a directory: everything below it
	content  []byte
	children map[string]*node
}

// A treeReader copies a tree and fails on any missing or corrupt object. go-git's
// own walker ends quietly instead, which would look like a mass deletion.
type treeReader struct {
	store storer.EncodedObjectStorer
	seen  map[object.TreeEntry]*node
	bytes int64
}

// read copies entry, reusing what is unchanged in previous.
func (r *treeReader) read(entry object.TreeEntry, previous *node) (*node, error) {
	entry.Name = ""
	n := &node{hash: entry.Hash, mode: modeOf(entry.Mode)}
	if previous != nil && previous.hash == n.hash && previous.mode == n.mode {
		return previous, nil
	}
	if known, ok := r.seen[entry]; ok {
		return known, nil
	}
	var err error
	if n.mode.IsDir() {
		err = r.readDir(n, previous)
	} else if n.mode != fs.ModeIrregular {
		err = r.readBlob(n)
	}
	if err == nil && r.bytes > maxTreeSize {
		err = errTreeTooLarge
	}
	r.seen[entry] = n
	return n, err
}

func (r *treeReader) readDir(n, previous *node) error {
	tree, err := object.GetTree(r.store, n.hash)
	if err != nil {
		return fmt.Errorf("tree %s: %w", n.hash, err)
	}
	n.children = make(map[string]*node, len(tree.Entries))
	for _, entry := range tree.Entries {
		var before *node
		if previous != nil {
			before = previous.children[entry.Name]
		}
		child, err := r.read(entry, before)
		if err != nil {
			return err
		}
		n.children[entry.Name] = child
		if child.mode.IsDir() || child.content != nil {
			n.size += child.size
		}
	}
	if n.size > maxTreeSize {
		return errTreeTooLarge
	}
	return nil
}

func (r *treeReader) readBlob(n *node) (err error) {
	if n.size, err = r.store.EncodedObjectSize(n.hash); err != nil {
		return fmt.Errorf("blob %s: %w", n.hash, err)
	}
	if n.size > maxFileSize {
		return nil // refused if anything reads it
	}
	blob, err := r.store.EncodedObject(plumbing.BlobObject, n.hash)
	if err != nil {
		return fmt.Errorf("blob %s: %w", n.hash, err)
	}
	reader, err := blob.Reader()
	if err != nil {
		return fmt.Errorf("blob %s: %w", n.hash, err)
	}
	defer reader.Close()
	n.content = make([]byte, n.size)
	if _, err := io.ReadFull(reader, n.content); err != nil || plumbing.ComputeHash(plumbing.BlobObject, n.content) != n.hash {
		return fmt.Errorf("blob %s is corrupt", n.hash)
	}
	r.bytes += n.size
	return nil
}

func modeOf(mode filemode.FileMode) fs.FileMode {
	switch mode {
	case filemode.Dir:
		return fs.ModeDir
	case filemode.Symlink:
		return fs.ModeSymlink
	case filemode.Submodule:
		return fs.ModeIrregular
	default:
		return 0
	}
}

// The methods below make a root node an fs.ReadLinkFS. They follow no links.

func (n *node) find(name string) (entry, error) {
	for part := range strings.SplitSeq(name, "/") {
		if part != "." {
			n = n.children[part]
		}
		if n == nil {
			return entry{}, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
		}
	}
	return entry{name: path.Base(name), node: n}, nil
}

func (n *node) Lstat(name string) (fs.FileInfo, error) { return n.find(name) }

func (n *node) ReadLink(name string) (string, error) {
	found, err := n.find(name)
	if err != nil {
		return "", err
	}
	return string(found.node.content), nil
}

func (n *node) Open(name string) (fs.File, error) {
	found, err := n.find(name)
	if err != nil {
		return nil, err
	}
	return openFile{Reader: bytes.NewReader(found.node.content), entry: found}, nil
}

func (n *node) ReadDir(name string) ([]fs.DirEntry, error) {
	found, err := n.find(name)
	if err != nil {
		return nil, err
	}
	if !found.IsDir() {
		return nil, &fs.PathError{Op: "list", Path: name, Err: errors.New("not a directory")}
	}
	var entries []fs.DirEntry
	for _, child := range slices.Sorted(maps.Keys(found.node.children)) {
		entries = append(entries, fs.FileInfoToDirEntry(entry{name: child, node: found.node.children[child]}))
	}
	return entries, nil
}

// An entry is a node under a name, as an fs.FileInfo.
type entry struct {
	name string
	node *node
}

func (e entry) Name() string       { return e.name }
func (e entry) Size() int64        { return e.node.size }
func (e entry) Mode() fs.FileMode  { return e.node.mode }
func (e entry) ModTime() time.Time { return time.Time{} }
func (e entry) IsDir() bool        { return e.node.mode.IsDir() }
func (e entry) Sys() any           { return nil }

type openFile struct {
	*bytes.Reader
	entry entry
}

func (f openFile) Stat() (fs.FileInfo, error) { return f.entry, nil }
func (f openFile) Close() error               { return nil }
