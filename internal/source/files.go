package source

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

const (
	maxFileSize = 64 << 20
	maxLinks    = 40
)

// Files is a repository's content, from a commit or from disk. It follows
// symbolic links but never out of the repository, and refuses content that Git
// keeps elsewhere. It is safe for concurrent use.
type Files struct{ raw fs.ReadLinkFS }

// Dir reads dir as it is on disk. Inside a Git checkout the files are the whole
// checkout's, as they would be in a commit, and within is dir's path in them.
func Dir(dir string) (files Files, within string, err error) {
	if dir, err = filepath.Abs(dir); err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return Files{}, "", err
	}
	root := dir
	for parent := dir; parent != filepath.Dir(parent); parent = filepath.Dir(parent) {
		if _, err := os.Lstat(filepath.Join(parent, ".git")); err == nil {
			root = parent
			break
		}
	}
	within, err = filepath.Rel(root, dir)
	return Files{raw: os.DirFS(root).(fs.ReadLinkFS)}, filepath.ToSlash(within), err
}

// Resolve follows the links in name, and returns the real path and what is there.
func (f Files) Resolve(name string) (string, fs.FileInfo, error) {
	resolved, todo, links := ".", strings.Split(name, "/"), 0
	for len(todo) > 0 {
		next := path.Join(resolved, todo[0])
		todo = todo[1:]
		if next == ".." {
			return "", nil, fmt.Errorf("%s: leads outside the repository; keep everything that it needs inside", name)
		}
		info, err := f.raw.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && len(todo) > 0 && info.Mode().IsRegular():
			return "", nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
		case err != nil:
			return "", nil, err
		case info.Mode()&fs.ModeIrregular != 0, info.IsDir() && next != "." && f.isCheckout(next):
			return "", nil, fmt.Errorf("%s: is a Git submodule, whose files are not in this repository; copy them in", next)
		case info.Mode()&fs.ModeSymlink == 0:
			resolved = next
			continue
		}
		target, err := f.raw.ReadLink(next)
		if links++; err != nil {
			return "", nil, err
		} else if links > maxLinks {
			return "", nil, fmt.Errorf("%s: its symbolic links form a loop", name)
		} else if path.IsAbs(target) {
			return "", nil, fmt.Errorf("%s: links to an absolute path, outside the repository; make the link relative", next)
		}
		todo = append(strings.Split(target, "/"), todo...)
	}
	info, err := f.raw.Lstat(resolved)
	return resolved, info, err
}

// isCheckout finds a submodule on disk, so that a working tree and its commit read the same.
func (f Files) isCheckout(dir string) bool {
	_, err := f.raw.Lstat(path.Join(dir, ".git"))
	return err == nil
}

// Stat describes what name leads to.
func (f Files) Stat(name string) (fs.FileInfo, error) {
	_, info, err := f.Resolve(name)
	return info, err
}

// ReadDir lists a directory, sorted by name.
func (f Files) ReadDir(name string) ([]fs.DirEntry, error) {
	resolved, _, err := f.Resolve(name)
	if err != nil {
		return nil, err
	}
	return fs.ReadDir(f.raw, resolved)
}

// ReadFile returns a file's content.
func (f Files) ReadFile(name string) ([]byte, error) {
	resolved, info, err := f.Resolve(name)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: is not a file", name)
	case info.Size() > maxFileSize:
		return nil, fmt.Errorf("%s: is larger than %d MiB, the limit for one file; split it", name, maxFileSize>>20)
	}
	content, err := fs.ReadFile(f.raw, resolved)
	if bytes.HasPrefix(content, []byte("version https://git-lfs.github.com/spec/")) {
		return nil, fmt.Errorf("%s: is a Git LFS pointer, not the file; commit the file without LFS", name)
	}
	return content, err
}

// Open makes Files an [fs.FS].
func (f Files) Open(name string) (fs.File, error) {
	resolved, _, err := f.Resolve(name)
	if err != nil {
		return nil, err
	}
	return f.raw.Open(resolved)
}
